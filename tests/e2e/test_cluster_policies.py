"""ClusterNetworkPolicies with real packets, against their definition."""

import copy
import statistics

import yaml

from tests import manual
from tests.e2e import lab, policy
from tests.e2e.case import ADDRESS_GROUPS, thorough, with_octavia
from tests.e2e.grid import NAMESPACES, RANDOM_TABLES, WATCHED_PORT, GridTest, X, Y, Z
from tests.e2e.pod import LABEL
from tests.e2e.policy import block, namespaces, pods, rule, spec
from tests.e2e.prober import Probe
from tests.e2e.service import port
from tests.policies.chance import Chance
from tools.labctl import kube_api, product, seed
from tools.labctl.kubernetes import kubectl

VM = "e2e-vm"
EVERYBODY = {"namespaces": {}}


def role(name):
    return {"namespaces": {"matchLabels": {"role": name}}}


def named(name, **namespace_labels):
    return {"pods": pods(pod=name) | namespaces(**namespace_labels)}


def tcp(number):
    return {"tcp": {"destinationPort": {"number": number}}}


def ingress(action, *peers, **more):
    return {"action": action, "from": list(peers), **more}


def egress(action, *peers, **more):
    return {"action": action, "to": list(peers), **more}


def admin(priority, subject, **rules):
    return {"tier": "Admin", "priority": priority, "subject": subject, **rules}


class ClusterPolicyTest(GridTest):
    def setUp(self):
        super().setUp()
        self.grid.cluster_policies = {}
        self.addCleanup(self.grid.cluster_policies.clear)

    def put(self, **specs):
        """Replace all policies, and wait until each is in force."""
        policies = self.grid.cluster_policies
        for name, wanted in specs.items():
            policy.put_cluster_wide(name, wanted)
        for name in policies.keys() - specs.keys():
            kube_api.call("DELETE", f"{policy.CLUSTER_WIDE}/{name}")
        policies.clear()
        policies.update(specs)
        for name in specs:
            self.assertEqual("InForce", policy.cluster_wide_verdict(name)["reason"])

    def assert_table(self):
        table = self.grid.table()
        self.assertEqual({True, False}, set(table.values()))
        self.assert_probes(table)

    def put_the_manuals_example(self):
        grid = self.grid
        for name, tenant in ((X, "red"), (Y, "blue")):
            grid.label_namespace(name, {"tenant": tenant})
        text = manual.example("cluster-policies.md", "yaml", "tenant-red")
        text += "---" + text.partition("---")[2].replace("red", "blue")
        self.put(**{each["metadata"]["name"]: each["spec"] for each in yaml.safe_load_all(text)})

    def test_tenants_stay_apart_and_reach_dns_whatever_their_own_policies_say(self):
        grid = self.grid
        anyone = [rule(), rule(namespaces()), rule(block("0.0.0.0/0"))]
        grid.set_policies({(X, "open"): spec(pods(pod="a"), ingress=anyone)})
        self.put_the_manuals_example()
        self.assertFalse(grid.connects(grid.pod(Y, "b"), grid.pod(X, "a"), 0, "TCP", 80))
        self.assert_table()

        policy.put(Y, "closed", spec(pods(role="new"), egress=[]))
        how = {"namespace": Y, "dnsPolicy": "ClusterFirst"}
        labels = {LABEL: "", "role": "new"}
        pod = self.pod("new", "n2", labels=labels, **how).ready()
        name = "kubernetes.default.svc.cluster.local."
        self.assertIn("10.96.0.1", pod.run("nslookup", "-type=a", name))

    @thorough
    def test_tiers_priorities_and_every_kind_of_peer_and_port(self):
        grid = self.grid
        far = grid.pod(Z, "b").addresses
        udp_range = {"udp": {"destinationPort": {"range": {"start": 70, "end": 80}}}}
        by_name = [{"destinationNamedPort": "web"}]
        grid.set_policies(
            {
                (X, "p"): spec(pods(pod="a"), ingress=[rule(namespaces() | pods(pod="b"))]),
                (Z, "p"): spec(pods(pod="c"), ingress=[], egress=[rule(namespaces())]),
            }
        )
        self.configure("controller", ADDRESS_GROUPS)
        self.put(
            first=admin(
                1,
                role("a"),
                ingress=[
                    ingress("Accept", named("c", role="b"), protocols=by_name),
                    ingress("Pass", role("c"), protocols=[tcp(81)]),
                ],
            ),
            second=admin(2, role("a"), ingress=[ingress("Deny", role("b"), role("c"))]),
            third=admin(
                3,
                named("c"),
                egress=[
                    egress("Deny", {"networks": [f"{far[0]}/32"]}, protocols=[udp_range]),
                    egress("Deny", role("b"), protocols=by_name),
                ],
            ),
            last=admin(
                1, role("c"), ingress=[ingress("Accept", named("a")), ingress("Deny", EVERYBODY)]
            )
            | {"tier": "Baseline"},
        )
        self.assert_table()

    @thorough
    def test_random_policies(self):
        grid = self.grid
        self.configure("controller", ADDRESS_GROUPS)
        for number in range(RANDOM_TABLES):
            chance = Chance(number)
            chance.addresses = [address for pod in grid.pods for address in pod.addresses]
            for pod in grid.pods:
                grid.label_pod(pod, chance.labels())
            for name in NAMESPACES:  # The cluster's DNS must go on working.
                grid.label_namespace(name, chance.labels() | {"grid": ""})
            grid.set_policies({(X, "p"): chance.policy()})
            drawn = (
                {f"p{n}": _in_grid(chance.cluster_policy()) for n in range(3)} for _ in range(99)
            )
            with self.subTest(number):
                self.put(**next(filter(self.forbids_some, drawn)))
                self.assert_table()

    def forbids_some(self, specs):
        trial = copy.copy(self.grid)
        trial.cluster_policies, trial.policies = specs, {}
        return 0.3 < statistics.mean(trial.table().values()) < 0.8

    @thorough
    def test_a_change_of_priority_neither_opens_nor_cuts_and_a_restart_writes_nothing(self):
        grid = self.grid
        target = grid.pod(X, "a").addresses[0]
        denial = admin(5, role("a"), ingress=[ingress("Deny", role("b"))])
        exception = admin(4, role("a"), ingress=[ingress("Accept", named("a", role="b"))])
        self.put(denial=denial)
        senders = {grid.pod(Y, "b"): False, grid.pod(Z, "b"): True, grid.pod(X, "b"): True}
        watched = {
            Probe(str(s), target, "TCP", WATCHED_PORT): is_so for s, is_so in senders.items()
        }
        self.assert_table()
        with self.watching(watched):
            self.put(denial=denial, exception=exception)
            self.put(denial=denial, exception=exception | {"priority": 6})
            lab.await_rest()
            self.restart("controller", "kill")
            lab.await_rest()
            self.assertEqual(0, lab.controller_writes())
        self.assert_table()

    @thorough
    def test_a_vm_beside_denied_pods_stays_admitted_and_nodes_and_networks_can_be_denied(self):
        grid = self.grid
        self.addCleanup(lab.command, "vm", VM, "--delete")
        self.put(denial=admin(1, role("a"), ingress=[ingress("Deny", role("b"))]))
        vm = lab.command("vm", VM, "--network", seed.POD_NETWORK, "--node", "n1")
        pod = grid.pod(X, "b")
        ping = "exec", VM, "sh", "-c", f"ping -c 1 -W 1 {pod.addresses[0]}; true"
        lab.eventually("the VM to get in", lambda: " 0% packet loss" in lab.command(*ping))
        self.assert_table()

        def reached():
            run = grid.running[pod].run
            tried = (f"nc -w 2 {each} 10250 </dev/null && echo yes" for each in nodes)
            return ["yes" in run("sh", "-c", f"{each}; true") for each in (*tried, to_vm)]

        nodes = [_internal_ip(name) for name in ("n1", "n2")]
        to_vm = f"ping -c 1 -W 2 {vm} >/dev/null && echo yes"
        self.assertEqual([True, True, True], reached())
        self.configure("controller", ADDRESS_GROUPS)  # The holes would take 400 rules.
        second = {"nodes": {"matchLabels": {"kubernetes.io/hostname": "n2"}}}
        self.put(
            denial=admin(1, role("a"), egress=[egress("Deny", second, {"networks": [f"{vm}/32"]})])
        )
        lab.eventually("the denial", lambda: reached() == [True, False, False])

    @thorough
    @with_octavia
    def test_a_load_balancer_stays_open_to_the_outside(self):
        grid = self.grid
        service = self.service("open", [port(80, 80)], type="LoadBalancer", selector={"grid": "a"})
        path = f"namespaces/{X}/services/{service.name}"
        status = lab.eventually("its address", lambda: lab.get(path)["status"]["loadBalancer"])
        address = status["ingress"][0]["ip"]
        self.put(denial=admin(1, role("a"), ingress=[ingress("Deny", role("b"))]))
        inside = Probe(str(grid.pod(Y, "a")), address, "TCP", 80)
        self.assert_probes({Probe("outside", address, "TCP", 80): True, inside: False})

    @thorough
    def test_the_definition_may_come_later_and_domain_names_fail_closed(self):
        self.addCleanup(kubectl, "apply", "-f", product.CLUSTER_POLICY_DEFINITION)
        kubectl("delete", "-f", product.CLUSTER_POLICY_DEFINITION)
        self.restart("controller")
        self.pod("without").ready()
        kubectl("apply", "-f", product.CLUSTER_POLICY_DEFINITION)
        kubectl("wait", "--for=condition=Established", "-f", product.CLUSTER_POLICY_DEFINITION)
        denied = {"networks": [f"{self.grid.pod(Y, 'b').addresses[0]}/32"]}
        rules = [egress("Accept", {"domainNames": ["example.org"]}), egress("Deny", denied)]
        self.grid.cluster_policies["names"] = wanted = admin(1, named("a", role="a"), egress=rules)
        policy.put_cluster_wide("names", wanted)
        verdict = policy.cluster_wide_verdict("names")
        self.assertEqual(("False", "FieldNotHonoured"), (verdict["status"], verdict["reason"]))
        self.assertIn("domainNames", verdict["message"])
        self.assert_table()


def _internal_ip(node):
    addresses = lab.get(f"nodes/{node}")["status"]["addresses"]
    return next(each["address"] for each in addresses if each["type"] == "InternalIP")


def _in_grid(drawn):
    subject = drawn["subject"]
    selector = subject.get("namespaces", subject.get("pods", {}).get("namespaceSelector"))
    selector.setdefault("matchLabels", {})["grid"] = ""
    return drawn
