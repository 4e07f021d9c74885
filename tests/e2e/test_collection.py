"""Orphans, the halt, k8s-neutron gc, and another cluster in the same project."""

import uuid

from tests.e2e import lab
from tests.e2e.case import LabTest, thorough
from tools.labctl import kube_api
from tools.labctl.rest import neutron


def gc(*flags):
    return lab.operate("gc", *flags)


class CollectionTest(LabTest):
    def plant(self, cluster, networks):
        """What a cluster has for objects that this one lacks. Returns each one's kind by its id."""

        def mark(purpose):
            text = f"k8s-neutron/1 cluster={cluster} purpose={purpose} owner={uuid.uuid4()}"
            return {"description": text, "name": self.unique("planted")}

        network, *more = (
            self.create("network", **mark("namespace"))["id"] for _ in range(networks)
        )
        asked = [
            {"network_id": network, "project_id": self.project, **mark("pod")} for _ in range(2)
        ]
        made = neutron.call("POST", "ports", {"ports": asked})["ports"]
        self.at_the_end(
            lambda: [
                neutron.call("DELETE", f"ports/{port['id']}")
                for port in neutron.find("port", network_id=network)
            ]
        )
        group = self.create("security_group", **mark("service"))["id"]
        (public,) = neutron.find("network", name="public")
        description = mark("service")["description"]
        floating = self.create(
            "floatingip", floating_network_id=public["id"], description=description
        )
        kinds = {network: "network", group: "security_group", floating["id"]: "floatingip"}
        kinds |= dict.fromkeys(more, "network")
        return kinds | {resource["id"]: "port" for resource in made}

    def existing(self, planted):
        found = (
            resource
            for kind in set(planted.values())
            for resource in neutron.find(kind, fields="id")
        )
        return {resource["id"] for resource in found} & planted.keys()

    @thorough
    def test_too_many_orphans_stay_until_gc_is_told_and_another_clusters_stay_for_good(self):
        self.stop("controller")
        ours = self.plant(lab.get("namespaces/kube-system")["metadata"]["uid"], networks=10)
        theirs = self.plant(uuid.uuid4(), networks=1)
        lab.start("controller")
        message = lab.warning(
            lab.get("namespaces/k8s-neutron")["metadata"]["uid"], "CollectionHalted"
        )
        self.assertIn("k8s-neutron gc", message)

        shown = gc()
        self.assertEqual(
            ours, {line.split()[1]: line.split()[0] for line in shown.stdout.splitlines()}
        )
        self.assertIn("add --delete", shown.stderr)
        self.assertEqual(
            ours.keys(), {leftover["id"] for leftover in lab.ask("gc")[1]["leftovers"]}
        )
        waits = ("ctl", "k8s_neutron_reconciles_total", '"namespace"', '"waiting"')
        lab.eventually("their grace to end", lambda: lab.metric(*waits) >= 3 * 10)
        self.assertEqual(ours.keys(), self.existing(ours))
        lab.eventually("the stored halt", lambda: lab.ask("status")[1]["held_orphans"] >= 10)

        lab.stop("controller")
        done = gc("--delete")
        self.assertEqual(0, done.returncode, done.stderr)
        planted = ours | theirs
        floating = {
            resource_id for resource_id in planted if planted[resource_id] == "floatingip"
        }  # Ours is kept.
        self.assertEqual(theirs.keys() | floating, self.existing(planted))
        self.assertEqual((0, ""), ((again := gc()).returncode, again.stdout))
        for resource_id in floating:
            neutron.call("DELETE", f"floatingips/{resource_id}")
        kube_api.call("DELETE", "namespaces/k8s-neutron/events")
