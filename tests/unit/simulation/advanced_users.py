"""People who also have Ingresses, a StatefulSet, and pods that ask for more than a port."""

import uuid

from tests import ingresses
from tests.unit.harness.pod_annotations import FLOATING, GROUPS, INWARDS, KEEP, STATEFUL_SET
from tests.unit.simulation.users import ROLES, Users, changeable

_ANNOTATIONS = {FLOATING: ("auto",), GROUPS: ("label", "open"), INWARDS: ("1M", "2M")}


class AdvancedUsers(Users):
    def change(self):
        own = [self._replica] * 3 + [self._ingress] * 2 + [self._stateful_set, self._edit]
        self._chance.choice(own + [super().change] * 7)()

    def _annotations(self):
        chance = self._chance
        return {
            key: chance.choice(values)
            for key, values in _ANNOTATIONS.items()
            if chance.random() < 0.5
        }

    def _replica(self):
        simulation, chance = self._simulation, self._chance
        if STATEFUL_SET not in simulation.kube.objects:
            self._stateful_set()
        if found := simulation.find("pods", name := chance.choice(("db-0", "db-0", "db-1"))):
            simulation.remove("pods", found)
            simulation.run(chance.choice((0, 0, 3)))
        node, role = chance.choice(("n1", "n2")), chance.choice(ROLES)
        uid = simulation.kube.objects[STATEFUL_SET]["metadata"]["uid"]
        owners = [{"kind": "StatefulSet", "controller": True, "uid": uid}]
        annotations = self._annotations() | {KEEP: "true"}
        simulation.create_pod("default", name, node, role, annotations, ownerReferences=owners)

    def _stateful_set(self):
        simulation = self._simulation
        if found := simulation.find("statefulsets", "db"):
            for pod in simulation.objects("pods"):
                if KEEP in pod["metadata"]["annotations"]:
                    simulation.remove("pods", pod)
            simulation.remove("statefulsets", found)
        else:
            metadata = {"namespace": "default", "name": "db", "uid": str(uuid.uuid4())}
            simulation.put("statefulsets", {"metadata": metadata, "spec": {"replicas": 2}})

    def _edit(self):
        for pod in self._some(changeable(self._simulation, "pods")):
            annotations = pod["metadata"]["annotations"]
            others = {key: text for key, text in annotations.items() if key not in _ANNOTATIONS}
            metadata = pod["metadata"] | {"annotations": others | self._annotations()}
            self._simulation.put("pods", pod | {"metadata": metadata})

    def _ingress(self):
        """Each path is named after its Service, which may be missing."""
        simulation, chance = self._simulation, self._chance
        found = simulation.find("ingresses", name := f"ingress{chance.randrange(2)}")
        if found and chance.random() < 0.4:
            simulation.remove("ingresses", found)
            return
        names = chance.sample(("server", "s5", "s6"), chance.randint(1, 3))
        paths = (("", f"/{service}", "Prefix", ingresses.backend(service)) for service in names)
        new = {"metadata": {"namespace": "default", "name": name, "uid": str(uuid.uuid4())}}
        simulation.put("ingresses", (found or new) | {"spec": ingresses.spec(*paths)})
