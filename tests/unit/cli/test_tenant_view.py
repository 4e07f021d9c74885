"""What show and trace tell a tenant, and the names and policies that both commands know."""

import json
import os
import unittest
from unittest import mock

from k8s_neutron.cli.unreadable import Unreadable
from k8s_neutron.kube import credentials
from k8s_neutron.kube.annotation_keys import GROUP_PEER_KEYS
from k8s_neutron.kube.service import service_path
from k8s_neutron.kube.user_credentials import UserCredentials
from k8s_neutron.runtime.outcome import BadSetting, NotFound, UsageError
from tests.unit import samples
from tests.unit.cli.shop import SLICES, ShopTest, backends_in, notes_in
from tests.unit.cli.tenant import TenantKube, ask
from tests.unit.harness.grants import put_grant
from tests.unit.harness.pods import add_labelled_pod, pod_addresses
from tests.unit.harness.policies import admitting, put_cluster_policy, put_policy, to
from tests.unit.harness.security_groups import add_group
from tests.unit.harness.services import endpoint_slice, service_manifest
from tests.unit.harness.vms import add_vm

OF_TEAM = {"namespaceSelector": {"matchLabels": {"team": "red"}}}


def among(**labels):
    return {"pods": {"namespaceSelector": {}, **to(**labels)}}


class TenantViewTest(ShopTest):
    def ask(self, line, **rights):
        return ask(TenantKube(self.harness.kube, **rights), line)

    def add_stranger(self):
        self.harness.kube.add("namespaces", "other", labels={"team": "red"})
        add_labelled_pod(self.harness, "secret", namespace="other")
        self.settle()
        return pod_addresses(self.harness, "secret", "other")[0]

    def own(self, name, kind, owner, **labels):
        owners = [{"kind": kind, "name": owner, "controller": True}]
        self.harness.kube.change_pod(
            name, {"metadata": {"ownerReferences": owners, "labels": labels}}
        )

    def test_a_connection_through_a_service_is_judged_at_each_backend(self):
        self.assert_verdict("allowed", self.ask("trace pod/client web"), "may not read OpenStack")
        put_policy(self.harness, "p", **admitting("a", "b"))
        self.assert_verdict(
            "unknown", self.ask("trace pod/client web"), "policy/default/p is not in"
        )
        self.settle()
        report = self.ask("trace pod/client web.default.svc")
        self.assert_verdict("partly", report, "No ingress rule of policy/default/p allows tcp 8080")
        self.assertEqual(["blocked", "allowed"], [each[3] for each in backends_in(report)])

    def test_what_is_hidden_is_named_and_never_taken_for_absent(self):
        for denied, words in (
            ("clusternetworkpolicies", "ClusterNetworkPolicies"),
            ("networkpolicies", "the NetworkPolicies in default"),
            ("endpointslices", "the EndpointSlices in default"),
        ):
            report = self.ask("trace pod/client web:80", denied=[denied])
            self.assert_verdict("unknown", report, "Nothing that you may read blocks it")
            self.assertIn(f"unknown, since you may not read {words}", report.as_tables())
        for line in ("show pod other/x", "show node n1", "show 192.0.2.7", "show deploy other/x"):
            with self.assertRaisesRegex(Unreadable, "is unknown, since you may not read"):
                self.ask(line)
        for line in ("trace pod/client node/n1:80", "trace vm/x web", "trace pod/a 192.0.2.7:80"):
            self.assert_verdict("unknown", self.ask(line))
        with self.assertRaises(UsageError):
            self.ask("show pod ../x")

    def test_a_policy_that_forgets_dns_is_named_although_the_servers_are_hidden(self):
        self.allow_client({"to": [to(role="web")]})
        self.assert_verdict(
            "unknown", self.ask("trace pod/client web"), "allows udp 53 to the usual"
        )
        self.assertIn("udp 53", notes_in(self.ask("trace pod/client service/web")))
        self.allow_client({"to": [to(role="web")]}, {"ports": [{"protocol": "UDP", "port": 53}]})
        self.assert_verdict("allowed", self.ask("trace pod/client web"))

    def test_show_policy_lists_the_pods_of_each_peer_that_the_user_may_read(self):
        address = self.add_stranger()
        block = {"ipBlock": {"cidr": "10.0.0.0/8", "except": ["10.1.0.0/16"]}}
        rules = [{"from": [to(app="client"), OF_TEAM, block], "ports": [{"port": "http"}]}, {}]
        put_policy(self.harness, "p", **to(role="web"), ingress=rules)
        self.settle()
        wanted = [
            ("selects", [], "pods role=web in default", ["default/a", "default/b"]),
            ("ingress[0]", ["tcp http"], "pods app=client in default", ["default/client"]),
            ("ingress[0]", ["tcp http"], "all pods in namespaces team=red", ["other/secret"]),
            ("ingress[0]", ["tcp http"], "10.0.0.0/8 except 10.1.0.0/16", []),
            ("ingress[1]", ["all"], "anyone", []),
        ]
        report = self.show("policy", "p")
        rows = report.sections["rules"]
        self.assertEqual(wanted, [(r["rule"], r["ports"], r["peer"], r["matches"]) for r in rows])
        self.assertIn("The policy is in force.", report.summary)

        report = self.ask("show policy p")
        self.assertEqual(
            [False, False, True, False, False], [bool(r["note"]) for r in report.sections["rules"]]
        )
        self.assertNotRegex(report.as_json(), f"secret|{address}")
        report = self.ask("show policy p", namespaces=["default", "other"], kinds=["namespaces"])
        self.assertEqual(rows, report.sections["rules"])

    def test_the_members_of_a_security_group_are_peers_that_only_the_operator_sees(self):
        group = add_group(self.harness, "db")
        member, _ = add_vm(self.harness, group), add_vm(self.harness)
        put_grant(self.harness, securityGroups=["db"])
        annotations = {GROUP_PEER_KEYS["egress"]: "db:5432, other"}
        put_policy(self.harness, "p", annotations=annotations, **to(), policyTypes=["Egress"])
        self.settle()
        _, offered, other = self.show("policy", "p").sections["rules"]
        self.assertEqual((["tcp 5432"], 1), (offered["ports"], len(offered["matches"])))
        self.assertEqual("security group other, which is not on offer", other["peer"])
        self.assertIn("egress-to-groups of policy/", self.trace(f"{member}:5432").as_tables())
        self.assertIn(
            "may not read OpenStack", self.ask("show policy p").sections["rules"][1]["note"]
        )
        self.assert_verdict("unknown", self.ask(f"trace pod/a {member}:5432"), "egress-to-groups")

    def test_a_cluster_wide_policy_is_named_with_its_rule(self):
        put_policy(self.harness, "p", **admitting("a", "client"))
        denial = {"name": "no", "action": "Deny", "from": [among(app="client")]}
        put_cluster_policy(self.harness, "top", subject=among(app="a"), ingress=[denial])
        put_cluster_policy(self.harness, "last", tier="Baseline", ingress=[denial])
        self.settle()
        for pod, words in (("a", "top, in the Admin"), ("b", "last, in the Baseline")):
            for report in (self.trace(f"pod/{pod}:80"), self.ask(f"trace pod/client pod/{pod}:80")):
                self.assert_verdict("blocked", report, f"rule 1 (no) of clusterpolicy/{words}")
        policies = [row["policy"] for row in self.show("pod", "a").sections["policies"]]
        self.assertEqual(["policy/default/p", "clusterpolicy/top", "clusterpolicy/last"], policies)
        self.assertEqual(
            ["default/client"], self.show("cnp", "top").sections["rules"][1]["matches"]
        )
        self.assertIn(
            "may not read ClusterNetworkPolicies", self.ask("show pod a", kinds=[]).summary
        )

    def test_workloads_and_dns_names_stand_for_their_pods(self):
        self.own("client", "ReplicaSet", "front-abc", **{"pod-template-hash": "abc"})
        for name in "ab":
            self.own(name, "StatefulSet", "db")
        self.harness.kube.put(service_path("default", "each"), service_manifest("each", ["None"]))
        listed = endpoint_slice("each", [self.a, self.b])
        self.harness.kube.put(SLICES.format("default", "each"), listed)
        put_policy(self.harness, "p", **admitting("a", "b"))
        self.settle()
        for destination, verdicts in (
            ("statefulset/db", ("partly", "partly")),
            ("each.default", ("partly", "partly")),
            ("a.each", ("blocked", "blocked")),
            ("b.each.default.svc.cluster.local.", ("passes", "allowed")),
        ):
            self.assert_verdict(verdicts[0], self.trace(f"{destination}:80", "deploy/front"))
            self.assert_verdict(verdicts[1], self.ask(f"trace deployment/front {destination}:80"))
        for line, names in (("sts db", ["a", "b"]), ("b.each", ["b"]), ("web", ["web"])):
            found = [row["name"] for row in self.ask(f"show {line}").sections["objects"]]
            self.assertEqual([f"default/{name}" for name in names], found)
        for line in ("show deployment front-abc", "show client.each.default", "show a.web.default"):
            with self.assertRaisesRegex(NotFound, "No pod belongs|name of no pod"):
                self.ask(line)


class UserCredentialsTest(unittest.TestCase):
    def test_the_context_names_the_server_and_the_namespace(self):
        def named(kind, **bodies):
            return [{"name": name, kind: body} for name, body in bodies.items()]

        file = samples.folder(self) / "config"
        one, two = ({"cluster": name, "user": "u"} for name in ("one", "two"))
        servers = {"one": {"server": "https://192.0.2.1"}, "two": {"server": "https://192.0.2.2"}}
        config = {
            "clusters": named("cluster", **servers),
            "users": named("user", u={"token": "t"}),
            "contexts": named("context", one=one | {"namespace": "shop"}, two=two),
            "current-context": "one",
        }
        file.write_text(json.dumps(config))
        with mock.patch.dict(os.environ, KUBECONFIG=str(file), KUBERNETES_SERVICE_HOST="192.0.2.3"):
            for context, wanted in ((None, ("1", "shop")), ("two", ("2", "default"))):
                found = UserCredentials(None, context)
                self.assertEqual(wanted, (found.endpoint().server[-1], found.namespace))
            with self.assertRaisesRegex(BadSetting, "no usable context three"):
                UserCredentials(None, "three")

    def test_a_pod_without_a_kubeconfig_uses_its_service_account(self):
        folder = samples.folder(self)
        for name, text in (("token", "t"), ("namespace", "shop")):
            (folder / name).write_text(text)
        environment = {"HOME": str(folder), "KUBERNETES_SERVICE_HOST": "192.0.2.3"}
        self.enterContext(mock.patch.dict(os.environ, environment, clear=True))
        self.enterContext(mock.patch.object(credentials, "_SERVICE_ACCOUNT", folder))
        found = UserCredentials(None, None)
        login = found.endpoint().server, found.endpoint().authorization, found.namespace
        self.assertEqual(("https://192.0.2.3:443", "Bearer t", "shop"), login)
