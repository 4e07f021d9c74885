"""docs/in-cluster.md, word for word, with Helm and the image of the Containerfile."""

import json
import shutil
from ipaddress import ip_address, ip_network

import yaml

from k8s_neutron import __version__
from tests import manual
from tests.e2e import in_cluster, lab, traffic
from tests.e2e.case import thorough
from tools.labctl import hosts, layout, product_image
from tools.labctl.kubernetes import kubectl
from tools.labctl.rest import neutron

PAGE = "in-cluster.md"
IMAGE, NEXT_IMAGE = f"{product_image.NAME}:{product_image.TAG}", f"{product_image.NAME}:next"
NOTICE = "helm-uninstall-removes-nothing-from-openstack"
UNINSTALL = "helm uninstall k8s-neutron -n k8s-neutron --wait --cascade foreground"


def example(words):
    """With the lab's image, and without the lines for the namespace, which the lab keeps."""
    lines = manual.example(PAGE, "sh", words).splitlines()
    script = "\n".join(line for line in lines if not line.endswith(" namespace k8s-neutron"))
    for tag, image in ((__version__, IMAGE), ("NEW_TAG", NEXT_IMAGE)):
        script = script.replace(f"registry.example.org/k8s-neutron:{tag}", image)
    if layout.CLOUD_CA:
        script = script.replace("--from-file clouds.yaml", "--from-file clouds.yaml,ca.crt")
        script = script.replace("helm install", "helm install --set cloud.caFile=ca.crt")
    return script.replace("--timeout 30m ", "").replace("--wait", "--wait --timeout 150s")


def since(pod, kind):
    """When the pod's condition has become true, or None."""
    met = (each for each in pod["status"].get("conditions", ()) if each["status"] == "True")
    return next((each["lastTransitionTime"] for each in met if each["type"] == kind), None)


class HelmTest(in_cluster.InClusterTest):
    @thorough
    def test_from_nothing_through_an_upgrade_and_an_outage_to_nothing(self):
        product_image.load()
        for node in layout.NODES:
            hosts.on(node, "ctr", "-n", "k8s.io", "images", "tag", "--force", IMAGE, NEXT_IMAGE)
        self.write_files()
        self.clear_the_lab()
        self.at_the_end(self.leave)
        self.delete_the_labs_accounts()

        self.assertIn(layout.API_SERVER, self.follow(example("helm install")))
        self.assert_one_replica_has_said("Created the router")
        home, server, client = self.start_a_shop()
        self.assert_reaches(client, server.ip)
        self.assertIn(ip_address(server.ip), ip_network("10.244.0.0/16"))
        self.assertIn(home, neutron.find("network", id=server.port()["network_id"])[0]["name"])

        with traffic.Stream(client.netns, server) as stream:
            self.upgrade_in_order()
            self.uninstall_and_install_again()
        self.assertEqual([], stream.lost)
        self.assertGreater(stream.answered, 100)
        last = self.pod("last", "n1", namespace=home).ready()
        self.assert_tcp(last.netns, client.netns, client.ip)
        self.assert_no_pod_has_failed()

        kubectl("-n", home, "delete", "pods", "--all")
        self.replace_a_pod_while_neutron_is_down()
        self.follow(example("idle=true"))
        self.assert_nothing_is_left()
        self.assertNotIn("data", lab.get("namespaces/k8s-neutron/configmaps/k8s-neutron-init"))

    def upgrade_in_order(self):
        """To another image, and with a value for which bootstrap runs again."""
        before = self.uids()
        self.follow(example("--reset-then-reuse") + " --set 'bootstrap.pools={10.245.0.0/16}'")
        self.assertEqual((4, set()), (len(self.uids()), before & self.uids()))
        daemons_ready = max(since(pod, "Ready") for pod in self.pods("daemon"))
        for pod in self.pods("controller"):
            self.assertLessEqual(daemons_ready, since(pod, "Initialized"))
        self.assert_one_replica_has_said("now has 10.244.0.0/15")
        logs = "".join(self.log_of(pod, "init") for pod in self.pods("controller"))
        self.assertIn("The daemons are upgraded first", logs)
        self.assert_no_pod_has_failed()

    def uninstall_and_install_again(self):
        def kept():
            key = lab.get("namespaces/k8s-neutron/secrets/k8s-neutron-signing-key")["data"]
            return key, [router["id"] for router in neutron.find("router", name="k8s-neutron")]

        before = kept()
        self.assertIn(f"[ConfigMap] {NOTICE}", self.follow(UNINSTALL))
        self.assertEqual(set(), self.uids())
        self.follow(example("helm install").splitlines()[-1])
        self.assertEqual(before, kept())

    def replace_a_pod_while_neutron_is_down(self):
        def new_pod():
            fresh = (pod for pod in self.pods("controller") if pod["metadata"]["uid"] not in before)
            return next((pod for pod in fresh if since(pod, "Initialized")), None)

        before = self.uids()
        self.stop("neutron")
        kubectl(
            "-n", "k8s-neutron", "delete", "pod", self.pods("controller")[0]["metadata"]["name"]
        )
        pod = lab.eventually("a new controller's pod to pass its init container", new_pod, 60)
        self.assertIn("has the result of bootstrap", self.log_of(pod, "init"))
        lab.start("neutron")

    def assert_one_replica_has_said(self, words):
        logs = [self.log_of(pod, "init") for pod in self.pods("controller")]
        self.assertEqual([0, 1], sorted(log.count(words) for log in logs), logs)

    def write_files(self):
        (self.folder / "etc").symlink_to(layout.CHECKOUT / "etc")
        auth = self.login()
        cloud = {"auth_type": auth.pop("auth_type"), "auth": auth}
        if layout.CLOUD_CA:
            shutil.copy(layout.CLOUD_CA, self.folder / "ca.crt")
            cloud["cacert"] = "/home/operator/ca.crt"  # No pod has that path.
        self.append("clouds.yaml", yaml.safe_dump({"clouds": {"lab": cloud}}))

    def delete_the_labs_accounts(self):
        for each in yaml.safe_load_all(in_cluster.RBAC.read_text()):
            if each["kind"] != "Namespace":
                self.append("accounts.yaml", f"---\n{json.dumps(each)}\n")
        kubectl("delete", "--ignore-not-found", "-f", self.folder / "accounts.yaml")
        kubectl("delete", "--ignore-not-found", "-f", in_cluster.GRANTS)

    def leave(self):
        self.follow(f"{UNINSTALL} --ignore-not-found")
        ours = f"configmap/{NOTICE}", "configmap/k8s-neutron-init", "secret/k8s-neutron-cloud"
        kubectl("-n", "k8s-neutron", "delete", "--ignore-not-found", *ours)
        self.uninstall_what_is_left()
