import json

from tests.e2e import lab, policy
from tests.e2e.case import LabTest, thorough, with_octavia
from tests.e2e.pod import ANNOTATION, LABEL, SERVE
from tests.e2e.policy import block, namespaces, pods, rule, spec
from tests.e2e.service import port
from tools.labctl import hosts, seed

VM = "e2e-vm"


class BesideAVmTest(LabTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.addClassCleanup(lab.command, "vm", VM, "--delete")
        cls.vm_ip = lab.command("vm", VM, "--network", seed.POD_NETWORK, "--node", "n1")
        (cls.vm_port,) = lab.ports_named(VM)
        cls.vm_tap = f"tap{cls.vm_port['id'][:11]}"

    def vm_row(self):
        return hosts.on("n1", "ovs-vsctl", "get", "Interface", self.vm_tap, "_uuid", "external_ids")

    def test_pods_and_the_vm_reach_each_other_from_both_nodes(self):
        serve = "mkdir -p /w; echo the-vm >/w/index.html; httpd -p 8080 -h /w"
        lab.command("exec", VM, "sh", "-c", serve)
        places = (("n1", "default"), ("n2", "default"), ("n2", lab.NAMESPACE))
        for pod in [
            self.pod(f"{node}-{ns}", node, script=SERVE, namespace=ns) for node, ns in places
        ]:
            pod.ready()
            for address in lab.addresses(self.vm_port):
                self.assert_reaches(pod, address)
            self.assertEqual("the-vm\n", pod.run("wget", "-qO-", f"http://{self.vm_ip}:8080"))
            full_size = ("ping", "-c", "1", "-W", "20", "-s", str(lab.MTU - 28), pod.ip)
            self.assertIn(" 0% packet loss", lab.command("exec", VM, *full_size))
            page = lab.command("exec", VM, "wget", "-qO-", f"http://{pod.ip}:8080")
            self.assertEqual(pod.name, page)

    @thorough
    def test_a_policy_matches_the_vm_by_its_address_and_by_no_selector(self):
        policy.put("default", "p", spec(pods(), ingress=[rule(namespaces(), pods())]))
        pod = self.pod("pod", "n2", namespace="default").ready()
        ping = "exec", VM, "sh", "-c", f"ping -c 2 -W 1 {pod.ip}; true"
        self.assert_reaches(pod, self.vm_ip)
        self.assertIn(" 100% packet loss", lab.command(*ping))
        policy.put("default", "p", spec(pods(), ingress=[rule(block(f"{self.vm_ip}/32"))]))
        lab.eventually("the VM to get in", lambda: " 0% packet loss" in lab.command(*ping))

    @with_octavia
    def test_the_vm_reaches_a_cluster_ip_and_can_be_an_endpoint(self):
        lab.command(
            "exec", VM, "sh", "-c", "mkdir /s; echo the-vm >/s/index.html; httpd -p 81 -h /s"
        )
        pod = self.pod("pod", "n2", script=SERVE)
        to_pod, to_vm = (
            self.service("pod", [port(80, 8080)], selector={LABEL: ""}),
            self.service("vm"),
        )
        to_vm.set_endpoints((self.vm_ip, {}), target=81)
        lab.eventually("their members", lambda: to_pod.members() and to_vm.members())
        self.assertEqual(pod.name, lab.command("exec", VM, "wget", "-qO-", f"http://{to_pod.ip}"))
        self.assertEqual("the-vm\n", pod.run("wget", "-qO-", f"http://{to_vm.ip}"))

    def test_a_forged_or_copied_annotation_takes_nobodys_port(self):
        before, owner = self.vm_row(), self.pod("owner").ready()
        forged = json.loads(owner.annotation())
        forged["interfaces"][0].update(
            port=self.vm_port["id"], mac=self.vm_port["mac_address"], addresses=[f"{self.vm_ip}/22"]
        )
        # With no controller to rewrite them, the daemon alone must refuse them.
        self.configure("daemon-n1", "[cni_daemon]\nvif_annotation_timeout = 2\n")
        self.stop("controller")
        copy = self.pod("copy", annotations={ANNOTATION: owner.annotation()})
        thief = self.pod("thief")
        thief.annotate(json.dumps({**forged, "pod": thief.uid}))
        self.assertIn("written for another pod", copy.warning("FailedCreatePodSandBox"))
        lab.eventually(
            "the daemon's refusal",
            lambda: "is not signed" in thief.warnings().get("FailedCreatePodSandBox", ""),
        )

        lab.start("controller")
        witness = self.pod("witness", "n2")
        for pod in (copy, thief):
            self.assertNotIn(pod.ready().ip, (owner.ip, self.vm_ip))
            self.assertEqual(pod.port()["id"], pod.interface()["port"])
            self.assert_reaches(owner, pod.ip)
        for pod in (copy, thief):
            pod.delete()
        self.assertEqual(before, self.vm_row())
        for address in (owner.ip, self.vm_ip):
            self.assert_reaches(witness.ready(), address)

    def test_the_vm_is_left_alone_by_a_daemon_that_starts_and_collects(self):
        before = self.vm_row()
        self.restart("daemon-n1", "kill")
        self.assertEqual(before, self.vm_row())
        self.assert_reaches(self.pod("witness", "n2").ready(), self.vm_ip)
