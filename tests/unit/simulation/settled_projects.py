"""Where each namespace's resources must be once the faults are over."""

import json

from k8s_neutron.kube.cluster import CONFIG_MAPS
from k8s_neutron.kube.namespace import PROJECT_ANNOTATION
from tests.fakes.neutron import PROJECT
from tests.unit.harness.projects import TENANTS, marked_in
from tests.unit.simulation.kubelets import has_ended
from tests.unit.simulation.ownership import by_owner

_KINDS = {"pods": ("port",), "services": ("loadbalancer", "floatingip", "security_group")}


def recorded(simulation):
    """Return the project by the UID of each namespace in a tenant project."""
    data = simulation.kube.objects.get(f"{CONFIG_MAPS}/k8s-neutron-projects", {}).get("data", {})
    entries = ((key.rpartition(".")[2], json.loads(text)) for key, text in data.items())
    return {uid: entry["project"] for uid, entry in entries if "project" in entry}


def namespaces(simulation):
    """One is elsewhere than its annotation says only if a pod or a Service's address holds it."""
    projects, ids = recorded(simulation), {name: key for key, name in TENANTS.items()}
    for namespace in (found["metadata"] for found in simulation.objects("namespaces")):
        name, project = namespace["name"], projects.pop(namespace["uid"], PROJECT)
        asked = namespace.get("annotations", {}).get(PROJECT_ANNOTATION) or PROJECT
        inside = {kind: _objects_in(simulation, kind, name) for kind in _KINDS}
        is_exposed = any(each["spec"]["type"] == "LoadBalancer" for each in inside["services"])
        is_held = is_exposed or not all(map(has_ended, inside["pods"]))
        if project != ids.get(asked, asked) and not is_held:
            yield f"{name} asks for {asked}, and is in {project}"
        owners = [(namespace["uid"], ("network",))]
        owners += [
            (each["metadata"]["uid"], _KINDS[kind]) for kind in _KINDS for each in inside[kind]
        ]
        for owner, kinds in owners:
            for kind in kinds:
                for resource in by_owner(simulation, kind).get(owner, ()):
                    if resource["project_id"] != project:
                        yield f"{name} is in {project}, and has a {kind} elsewhere"
    yield from (f"leaked: the record of {uid}" for uid in projects)


def unused_projects(simulation):
    """The floating IP of a Service that went while no controller ran is kept for a day."""
    for project in TENANTS.keys() - recorded(simulation).values():
        found = marked_in(simulation.harness, project)
        for floating in simulation.cloud.all("floatingip", project_id=project):
            if any("-expires=" in tag for tag in floating["tags"]):
                found.remove(("floatingip", floating["name"]))
        if found:
            yield f"leaked: {found} in {project}"


def _objects_in(simulation, kind, namespace):
    return [each for each in simulation.objects(kind) if each["metadata"]["namespace"] == namespace]


CHECKS = namespaces, unused_projects
