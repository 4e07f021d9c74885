import json
import os
import signal

from tests.e2e import lab
from tests.e2e.case import LabTest, only_if, thorough
from tests.e2e.pod import ANNOTATION, Pod, manifest
from tools.labctl import hosts, layout, seed, shell
from tools.labctl.kubernetes import kubectl
from tools.labctl.rest import neutron


class PodLifeTest(LabTest):
    def assert_released(self, port, node="n1"):
        names = {f"tap{port['id'][:11]}", lab.row_of(port)}
        lab.eventually("the port to go", lambda: not neutron.find("port", id=port["id"]))
        lab.eventually(
            "the veth and row to go", lambda: not names & (lab.devices(node) | lab.rows(node))
        )

    def start_static_pod(self):
        file = layout.on_disk("n1", "/etc/kubernetes/manifests/e2e.json")
        self.addCleanup(file.unlink, missing_ok=True)
        shell.write(file, json.dumps(manifest(self.unique("static"), None)))
        return file

    def test_a_pod_is_a_port_and_leaves_nothing_when_deleted(self):
        pod = self.pod("pod", "n2").ready()
        port = lab.eventually("tags", lambda: pod.port()["tags"] and pod.port())
        cluster = lab.get("namespaces/kube-system")["metadata"]["uid"]
        (group,) = neutron.find("security_group", name="k8s-neutron-pods")
        expected = {
            "project_id": seed.project_id(seed.PROJECT),
            "description": f"k8s-neutron/1 cluster={cluster} purpose=pod owner={pod.uid}",
            "device_owner": "compute:k8s-neutron",
            "device_id": f"pod:{pod.uid}",
            "binding:host_id": "n2",
            "port_security_enabled": True,
            "security_groups": [group["id"]],
        }
        self.assertEqual(expected, {key: port[key] for key in expected})
        self.assertCountEqual(["k8s-neutron", f"k8s-neutron-cluster={cluster}"], port["tags"])
        self.assertCountEqual(pod.ips, [fixed_ip["ip_address"] for fixed_ip in port["fixed_ips"]])
        self.assertIn(lab.row_of(port), lab.devices("n2") & lab.rows("n2"))
        self.assertNotIn("finalizers", pod.read()["metadata"])
        pod.delete()
        self.assert_released(port, "n2")

    def test_a_finished_pod_gives_its_port_back(self):
        script = "until [ -e /done ]; do sleep 0.1; done; sleep 1"
        pod = self.pod("job", script=script, restartPolicy="Never").ready()
        port = pod.port()
        pod.run("touch", "/done")
        self.assertEqual("Succeeded", pod.ended())
        self.assert_released(port)

    def test_host_network_and_unscheduled_pods_get_no_port(self):
        on_host = self.pod("host", hostNetwork=True)
        unscheduled = self.pod("gated", None, schedulingGates=[{"name": "example.org/hold"}])
        self.pod("later").ready()
        for pod in (on_host.ready(), unscheduled):
            self.assertEqual(([], None), (pod.ports(), pod.annotation()))

    def test_a_pod_recreated_under_its_name_is_a_stranger(self):
        peer, first = self.pod("peer", "n2").ready(), self.pod("pod").ready()
        old_port, old_annotation = first.port(), first.annotation()
        # As a restored backup would be, and before the node has let go of the first.
        first.delete("--force", "--grace-period=0")
        second = self.pod("pod", annotations={ANNOTATION: old_annotation}).ready()
        self.assert_released(old_port)
        self.assertEqual(f"pod:{second.uid}", second.port()["device_id"])
        self.assertCountEqual(lab.addresses(second.port()), second.ips)
        self.assert_reaches(second, peer.ip)

    def test_a_damaged_annotation_is_rewritten_for_the_same_port(self):
        pod = self.pod("pod").ready()
        genuine = pod.annotation()
        for damage in (None, "{", genuine.replace(str(lab.MTU), "9000")):
            pod.annotate(damage)
            lab.eventually("the repair", lambda: pod.annotation() == genuine)
        self.assertEqual(1, len(pod.ports()))

    def test_a_restarted_sandbox_keeps_port_and_address(self):
        peer, pod = self.pod("peer", "n2").ready(), self.pod("pod").ready()
        port, address, (old_id, pid) = pod.port(), pod.ip, pod.sandbox()
        os.kill(pid, signal.SIGKILL)
        lab.eventually("a new sandbox", lambda: (pod.sandbox() or [old_id])[0] != old_id)
        lab.eventually(
            "the restart", lambda: pod.read()["status"]["containerStatuses"][0]["restartCount"]
        )
        self.assertEqual((port["id"], address), (pod.ready().port()["id"], pod.ip))
        self.assert_reaches(peer, address)

    def test_a_pod_whose_port_and_address_are_lost_is_told_and_recovers_with_its_next_sandbox(self):
        peer, pod = self.pod("peer", "n2").ready(), self.pod("pod").ready()
        lost = pod.port()
        self.stop("controller")
        neutron.call("DELETE", f"ports/{lost['id']}")
        self.create("port", network_id=lost["network_id"], fixed_ips=lost["fixed_ips"])
        lab.start("controller")
        self.assertIn("Delete the pod", pod.warning("PortLost"))
        self.assertEqual([], pod.ports())
        os.kill(pod.sandbox()[1], signal.SIGKILL)
        (port,) = lab.eventually("a new port", pod.ports)
        address = lab.addresses(port)[0]
        lab.eventually("the new address", lambda: pod.read()["status"].get("podIP") == address)
        self.assert_reaches(peer, address)

    @only_if(not layout.PROFILE.has_kubeadm)  # There no controller restarts without its kubelet.
    @thorough
    def test_a_static_pod_keeps_its_port_when_its_mirror_is_deleted(self):
        file = self.start_static_pod()
        pod = Pod(f"{self.unique('static')}-n1", "n1").ready()
        peer, port, first_mirror, address = self.pod("peer", "n2"), pod.port(), pod.uid, pod.ip
        lab.eventually("ACTIVE", lambda: pod.port()["status"] == "ACTIVE")
        peer.ready()

        # With kubelet away the mirror stays gone, even through a controller's first resync.
        self.stop("kubelet-n1")
        pod.delete("--force", "--grace-period=0")
        self.restart("controller")
        waits = ("ctl", "k8s_neutron_reconciles_total", 'result="waiting"', 'handler="pod"')
        lab.eventually("more reconciles than the grace takes", lambda: lab.metric(*waits) > 12)
        self.assertEqual(port["id"], pod.port()["id"])
        self.assert_reaches(peer, address)

        lab.start("kubelet-n1")
        self.assertEqual(port["id"], pod.interface()["port"])
        self.assertNotEqual(first_mirror, pod.uid)
        file.unlink()
        self.assert_released(port)

    @thorough
    def test_a_static_pod_waits_for_neutron_and_describe_shows_why(self):
        self.stop("neutron")
        self.start_static_pod()
        pod = Pod(f"{self.unique('static')}-n1", "n1")
        describe = ("describe", "-n", lab.NAMESPACE, "pods")
        lab.eventually("the Event", lambda: "NeutronUnavailable" in kubectl(*describe))
        self.assertEqual(200, lab.http("ctl", 8082, "/alive")[0])
        lab.start("neutron")
        self.assertEqual(pod.ready().ips, lab.addresses(pod.port()))

    def test_a_pod_on_another_cni_gets_no_port(self):
        other = layout.on_disk("n2", "/etc/cni/net.d/00-other.conflist")
        ipam = {"type": "host-local", "subnet": "10.199.0.0/24"}
        plugin = {"type": "bridge", "bridge": "other0", "ipam": ipam}
        self.addCleanup(lab.attempt, "n2", "ip", "link", "del", "other0")
        self.addCleanup(other.unlink, missing_ok=True)
        self.stop("controller")
        shell.write(other, json.dumps({"cniVersion": "1.0.0", "name": "o", "plugins": [plugin]}))
        self.restart("containerd-n2")  # That ends its pods, and CoreDNS is on n1.
        pod = self.pod("early", "n2").ready()
        lab.start("controller")
        self.assertIn(pod.ip, pod.warning("ForeignAddress"))
        self.assertEqual([], pod.ports())
        pod.delete()
        hosts.on("n2", "ip", "link", "del", "other0")
