"""What a pod can ask of Neutron by annotation."""

import time
from ipaddress import ip_address

from tests.e2e import lab, policy, traffic, web
from tests.e2e.case import LabTest, thorough
from tests.e2e.pod import LABEL, Pod, manifest
from tools.labctl import kube_api, seed
from tools.labctl.rest import neutron

IP, KEEP, FLOATING, GROUPS = (
    f"k8s-neutron.io/{key}" for key in ("ip", "keep-address", "floating-ip", "security-groups")
)
SETS = "/apis/apps/v1/namespaces/default/statefulsets"
VM = "e2e-db"
OFFERS = """[pod_annotations]
addresses = default:10.10.0.0/22
security_groups = default:db-clients
floating_ip_namespaces = default
floating_security_groups = public-pods
keep_address_seconds = 2
"""


def _group(undo, name, *rules):
    ours = {"project_id": seed.project_id(seed.PROJECT)}
    group_id = neutron.create("security_group", name=name, **ours)["id"]
    undo.callback(neutron.call, "DELETE", f"security-groups/{group_id}")
    for rule in rules:
        fields = {"direction": "ingress", "protocol": "tcp", **ours, **rule}
        neutron.create("security_group_rule", security_group_id=group_id, **fields)
    return group_id


def _offer(undo):
    clients = _group(undo, "db-clients")
    _group(undo, "public-pods", {"port_range_min": 7000, "port_range_max": 7000})
    database = _group(undo, "db", {"remote_group_id": clients})
    undo.callback(lab.configure, "controller", None, "1-offers.conf")
    lab.configure("controller", OFFERS, "1-offers.conf")
    return database


def annotate(pod, annotations):
    path = f"namespaces/{pod.namespace}/pods/{pod.name}"
    kube_api.call("PATCH", path, {"metadata": {"annotations": annotations}})


def floating_address(pod):
    return pod.read()["metadata"]["annotations"].get(f"{FLOATING}-address")


class PodAnnotationsTest(LabTest):
    fixture = staticmethod(_offer)

    def respond(self, netns, name):
        self.addCleanup((responder := traffic.Responder(netns, name, (7000, 7001))).close)
        return responder

    def await_answer(self, source, address):
        return lab.eventually(f"an answer at {address}", lambda: traffic.ask(source, address, 7000))

    def stateful_set(self, name, replicas=1, annotations=None):
        """Its pods keep their addresses. Returns it as the API server has stored it."""
        template = manifest(name, "n1", annotations={KEEP: "true", **(annotations or {})})
        template["metadata"] = {key: template["metadata"][key] for key in ("labels", "annotations")}
        wanted = {"selector": {"matchLabels": {LABEL: ""}}, "template": template}
        lab.create(SETS, {"metadata": {"name": name}, "spec": wanted | {"replicas": replicas}})
        self.addCleanup(kube_api.call, "DELETE", f"{SETS}/{name}")
        return lab.get(f"{SETS}/{name}")

    def test_a_stateful_pod_moves_with_its_port_and_its_floating_ip(self):
        name, outside = self.unique("db"), lab.netns("outside")
        self.stateful_set(name, annotations={FLOATING: "auto"})
        peer = self.pod("peer", "n2")
        pod = Pod(f"{name}-0", "n1", "default").ready()
        before, uid, public = pod.port(), pod.uid, floating_address(pod)
        responder = self.respond(pod.netns, "first")
        self.assertEqual("first", self.await_answer(peer.ready().netns, pod.ip).name)
        self.assertEqual(("first", 7000, "203.0.113.1"), self.await_answer(outside, public))
        self.assertIsNone(traffic.ask(outside, public, 7001))
        self.assert_tcp(pod.netns, outside, "203.0.113.1", sender=public)
        responder.close()

        move = {"spec": {"template": {"spec": {"nodeName": "n2"}}}}
        kube_api.call("PATCH", f"{SETS}/{name}", move)
        lab.eventually(
            "its successor", lambda: (now := pod.read()) and now["metadata"]["uid"] != uid
        )
        pod = Pod(pod.name, "n2", "default").ready()
        after, same = pod.port(), ("id", "mac_address", "fixed_ips")
        self.assertEqual([before[field] for field in same], [after[field] for field in same])
        self.assertEqual((lab.addresses(before), public), (pod.ips, floating_address(pod)))
        self.assertNotIn(f"tap{before['id'][:11]}", lab.devices("n1") | lab.rows("n1"))
        self.respond(pod.netns, "second")
        for source, address in ((outside, public), *((peer.netns, address) for address in pod.ips)):
            self.assertEqual("second", self.await_answer(source, address).name)

        kube_api.call("PATCH", f"{SETS}/{name}", {"spec": {"replicas": 0}})
        lab.eventually("its port to go", lambda: not neutron.find("port", id=before["id"]))
        self.assertEqual([], neutron.find("floatingip", floating_ip_address=public))

    def test_a_vm_admits_one_pod_by_group_and_a_pod_has_the_address_that_it_asks_for(self):
        self.addCleanup(lab.command, "vm", VM, "--delete")
        vm_ip = lab.command("vm", VM, "--network", seed.POD_NETWORK, "--node", "n1")
        (vm_port,) = lab.ports_named(VM)
        neutron.call("PUT", f"ports/{vm_port['id']}", {"port": {"security_groups": [self.shared]}})
        lab.command(
            "exec", VM, "sh", "-c", "mkdir /w; echo the-vm >/w/index.html; httpd -p 80 -h /w"
        )
        ports = neutron.find("port", network_id=vm_port["network_id"])
        taken = {address for port in ports for address in lab.addresses(port)}
        free = next(e for n in range(200) if (e := str(ip_address("10.10.2.1") + n)) not in taken)
        member = self.pod("member", "n2", namespace="default", annotations={GROUPS: "db-clients"})
        other = self.pod("other", "n2", namespace="default", annotations={IP: vm_ip})
        stranger = self.pod("stranger", annotations={GROUPS: "db-clients"})
        self.assertIn(vm_port["id"], other.warning("AddressUnavailable"))
        self.assertIn("not on offer to this namespace", stranger.warning("NotOffered"))
        self.assertEqual(([], []), (other.ports(), stranger.ports()))
        annotate(other, {IP: free})
        self.assertEqual((free, 2), (other.ready().ip, len(other.ips)))

        def is_admitted(pod):
            return web.get(pod.netns, vm_ip, "db").text == "the-vm\n"

        lab.eventually("the VM's answer", lambda: is_admitted(member.ready()))
        self.assert_reaches(other, member.ip)
        self.assertFalse(is_admitted(other))

        # The group has Neutron's usual rules, which let everything out.
        policy.put("default", "p", policy.spec(policy.pods(), egress=[]))
        self.assertIn("db-clients", member.warning("GroupsDropped"))
        lab.eventually("the VM to be out of reach", lambda: not is_admitted(member))

    @thorough
    def test_what_a_pod_may_not_have_is_refused_and_a_misspelt_key_is_named(self):
        self.configure("controller", "[pod_annotations]\naddresses = other:10.10.0.0/22\n")
        taker = self.pod("taker", namespace="default", annotations={IP: "10.10.2.250"})
        # A real UID keeps Kubernetes' garbage collector from deleting the pod.
        owner = self.stateful_set(self.unique("real"), replicas=0)["metadata"]
        forged = manifest(self.unique("forged") + "-0", "n1", namespace="default")
        forged["metadata"]["annotations"] = {KEEP: "true"}
        forged["metadata"]["ownerReferences"] = [
            {"apiVersion": "apps/v1", "kind": "StatefulSet", "controller": True}
            | {key: owner[key] for key in ("name", "uid")}
        ]
        forger = Pod.create(forged)
        misspelt = self.pod("misspelt", annotations={"k8s-neutron.io/keep-adress": "true"})
        self.assertIn("[pod_annotations] addresses", taker.warning("NotOffered"))
        self.assertIn("no StatefulSet owns", forger.warning("AnnotationInvalid"))
        self.assertEqual(([], []), (taker.ports(), forger.ports()))
        self.assertIn(f"Did you mean {KEEP}?", misspelt.ready().warning("AnnotationUnknown"))

    @thorough
    def test_a_kept_port_has_its_time_across_a_restart_and_gives_way_to_a_quota(self):
        self.configure("controller", "[pod_annotations]\nkeep_address_seconds = 600\n")
        self.stateful_set(name := self.unique("db"), replicas=1)
        pod = Pod(f"{name}-0", "n1", "default").ready()
        address, port_id = pod.ip, pod.port()["id"]
        kube_api.call("PATCH", f"{SETS}/{name}", {"spec": {"replicas": 0}})

        def time_tags():
            (port,) = neutron.find("port", id=port_id)
            return [tag for tag in port["tags"] if "unneeded" in tag]

        before = lab.eventually("the time on its port", time_tags)
        self.restart("controller")
        lab.await_rest()
        self.assertEqual(before, time_tags())
        summary = lab.ask("show", address)[1]["summary"]
        self.assertIn(f"is kept for the pod default/{pod.name} until 2", summary)
        self.assertIn(summary, lab.ask("show", "pod", f"default/{pod.name}")[1]["summary"])

        quotas = "namespaces/default/resourcequotas"
        self.addCleanup(kube_api.call, "DELETE", f"{quotas}/{name}")
        lab.create(quotas, {"metadata": {"name": name}, "spec": {"hard": {"pods": "0"}}})
        self.restart("controller")  # It resyncs at its start.
        lab.eventually("its port to go", lambda: not neutron.find("port", id=port_id))
        uid = lab.get("namespaces/default")["metadata"]["uid"]
        self.assertIn(pod.name, lab.warning(uid, "KeptPortDeleted"))

    def test_bandwidth_is_limited_each_way(self):
        self.allow_qos()
        limits = {"kubernetes.io/ingress-bandwidth": "2M", "kubernetes.io/egress-bandwidth": "1M"}
        pod, peer = self.pod("slow", annotations=limits), self.pod("peer", "n2")
        bound = neutron.call("GET", f"qos/policies/{pod.ready().port()['qos_policy_id']}")["policy"]
        rules = {rule["direction"]: rule["max_kbps"] for rule in bound["rules"]}
        self.assertEqual({"ingress": 2000, "egress": 1000}, rules)
        for source, target, kbps in ((pod, peer.ready(), 1000), (peer, pod, 2000)):
            began, kbits = time.monotonic(), 3 * kbps
            traffic.send_over_tcp(source.netns, target.netns, target.ip, b"x" * kbits * 125)
            # No slow machine can break this: at most a second's burst, and then the rate.
            self.assertLess(kbits, kbps * (1 + time.monotonic() - began) * 1.2)
        self.assertEqual({}, pod.warnings())
