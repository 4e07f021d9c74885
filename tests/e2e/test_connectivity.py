"""doctor --connectivity, on a sound lab and with real things broken."""

import json
import re
import shlex
import subprocess
import tempfile

from tests.e2e import lab, policy
from tests.e2e.case import LabTest, thorough
from tools.labctl import hosts, kube_api, layout

PREFIX = "k8s-neutron-doctor-"
MARK, LIFETIME = "doctor.k8s-neutron.io/run.v1", "doctor.k8s-neutron.io/seconds.v1"
ADMIN = "--kubeconfig", layout.KUBECONFIG
CHECKS = """rights controller nodes pods clients probes same-node same-node cross-node cross-node
    mtu mtu service service dns api kubelet outside outside policy cleanup""".split()


class ConnectivityTest(LabTest):
    def spawn(self, host, *argv):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started = subprocess.Popen(
            [*hosts.enter(host), *argv], env=hosts.service_environment(), **pipes
        )
        self.addCleanup(started.communicate)
        self.addCleanup(started.terminate)
        return started

    def start(self, *flags):
        return self.spawn("ctl", lab.OPERATOR, "doctor", "--connectivity", "-f", "json", *flags)

    def namespace_of(self, run):
        line = run.stderr.readline()
        self.assertRegex(line, PREFIX)
        name = re.search(rf"{PREFIX}\w+", line)[0]
        self._namespaces.add(name)
        return name

    def rows(self, run):
        output, log = run.communicate(timeout=400)
        self.assertIn(run.returncode, (0, 3), log)
        self.assertNotIn("Traceback", log)
        rows = json.loads(output)["checks"]
        print(*("{check} {result} {message}".format(**row) for row in rows), sep="\n")
        self.assertEqual(3 * any(row["result"] == "fail" for row in rows), run.returncode)
        return rows

    def failures(self, run):
        return {row["check"]: row["message"] for row in self.rows(run) if row["result"] == "fail"}

    def follow_trace(self, message):
        return lab.ask(*shlex.split(message.partition("Run: k8s-neutron ")[2]))[1]

    def namespaces(self):
        listed = (item["metadata"] for item in lab.get("namespaces")["items"])
        return {found["name"]: found for found in listed if found["name"].startswith(PREFIX)}

    @thorough
    def test_two_runs_at_once_pass_and_leave_only_what_is_not_theirs(self):
        killed, copy = PREFIX + self.unique("killed"), PREFIX + self.unique("copy")
        before = set(self.namespaces())
        for name in (killed, copy):
            self._namespaces.add(name)
            annotations = {LIFETIME: "0", "k8s-neutron.io/subnet": "pod-net"}
            metadata = {"name": name, "labels": {MARK: killed}, "annotations": annotations}
            lab.create("namespaces", {"metadata": metadata})
        empty = self.enterContext(tempfile.TemporaryDirectory())
        self.spawn("outside", "busybox", "httpd", "-f", "-p", "8080", "-h", empty)
        by_default = self.start(*ADMIN)
        self.namespace_of(by_default)
        # This one has no configuration, and so no credentials for the cloud.
        targets = "--outside=203.0.113.1:8080", "--outside=[2001:db8:ffff::1]:8080"
        without_cloud = self.start(*ADMIN, "--config-file=/dev/null", *targets)

        for rows in [self.rows(by_default), self.rows(without_cloud)]:
            results = [(row["check"], row["result"]) for row in rows]
            self.assertEqual([(check, "ok") for check in CHECKS], results)
        left = self.namespaces()
        self.assertEqual({copy}, left.keys() - before)
        self.assertNotIn("deletionTimestamp", left[copy])

    @thorough
    def test_dead_dns_a_narrow_tunnel_and_a_policy_that_leaks(self):
        dns = "namespaces/kube-system/services/kube-dns"
        self.addCleanup(kube_api.call, "PATCH", dns, {"spec": {"selector": {"absent": None}}})
        kube_api.call("PATCH", dns, {"spec": {"selector": {"absent": "label"}}})
        cable = "outside", "ip", "link", "set", "n2-eth-tun", "mtu"
        self.addCleanup(hosts.on, *cable, "1500")
        hosts.on(*cable, "1400")
        run = self.start(*ADMIN, "--timeout=100", "--keep")
        admit_all = {"podSelector": {"matchLabels": {"role": "server"}}, "ingress": [{}]}
        policy.put(self.namespace_of(run), "admit-all", admit_all)

        failures = self.failures(run)
        self.assertEqual({"dns", "mtu", "policy"}, failures.keys())
        self.assertIn("No DNS Service in kube-system has a ready endpoint", failures["dns"])
        self.assertRegex(failures["mtu"], f"MTU {lab.MTU} fails .*from n2 to n1")
        self.assertIn("does not block IPv4 and IPv6", failures["policy"])
        self.assertIn("admit-all allows it", json.dumps(self.follow_trace(failures["policy"])))

    @thorough
    def test_sigterm_deletes_the_namespace(self):
        run = self.start(*ADMIN)
        name = self.namespace_of(run)
        lab.eventually("its pods", lambda: lab.get(f"namespaces/{name}/pods")["items"])
        run.terminate()
        self.assertEqual(143, run.wait(60))
        lab.eventually("its deletion", lambda: name not in self.namespaces())

    @thorough
    def test_a_stopped_controller_is_named(self):
        self.stop("controller")
        lab.eventually("no leader", lambda: not lab.ask("status")[1]["leader"])
        self.assertEqual(["controller"], list(self.failures(self.start(*ADMIN))))

    def test_the_controllers_account_may_not_start_pods(self):
        failures = self.failures(self.start())
        self.assertEqual(["rights"], list(failures))
        self.assertRegex(failures["rights"], "create pods.*--kubeconfig")
