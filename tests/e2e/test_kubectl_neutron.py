"""What kubectl neutron tells a tenant, against real packets and the API server's own RBAC."""

import json

from k8s_neutron.kube.annotation_keys import POLICY_STATUS_KEY
from tests.e2e import lab, policy, traffic
from tests.e2e.case import LabTest, thorough
from tests.e2e.kubectl_user import KubectlUser
from tests.e2e.pod import LABEL, SERVE, Pod, manifest
from tests.e2e.policy import namespaces, on, pods, rule, spec
from tests.e2e.service import port
from tools.labctl import kube_api
from tools.labctl.kubernetes import kubectl
from tools.labctl.shell import LabError

OWN, OTHER = lab.NAMESPACE, "default"
POLICIES = f"/apis/networking.k8s.io/v1/namespaces/{OWN}/networkpolicies"
CONTROLLER = "system:serviceaccount:k8s-neutron:k8s-neutron-controller"
DB, WEB = pods(app="db"), pods(app="web")


def network_policy(name, wanted):
    kind = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy"}
    return kind | {"metadata": {"name": name}, "spec": wanted}


def connects(sender, address):
    """One attempt, since a policy that is said to be in force must hold at once."""
    with traffic.socket_in(sender) as client:
        client.settimeout(2)
        return client.connect_ex((address, 8080)) == 0


class TenantTest(LabTest):
    def setUp(self):
        super().setUp()
        self.tenant = KubectlUser(self, OWN)

    def labelled(self, app, node="n1", **more):
        return self.pod(app, node, script=SERVE, labels={LABEL: "", "app": app}, **more)

    def workload(self, kind, app, node, **more):
        """Returns its only pod."""
        template = manifest(app, node, SERVE, labels={LABEL: "", "app": app})
        template = {
            "metadata": {"labels": template["metadata"]["labels"]},
            "spec": template["spec"],
        }
        wanted = {"selector": {"matchLabels": {"app": app}}, "template": template, **more}
        self.addCleanup(kubectl, "delete", "-n", OWN, kind, app)
        self.tenant.apply(
            {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": app}, "spec": wanted}
        )
        (found,) = lab.eventually(
            f"the pod of {app}",
            lambda: lab.get(f"namespaces/{OWN}/pods", labelSelector=f"app={app}")["items"],
        )
        return Pod(found["metadata"]["name"], node)

    def verdict(self, *argv):
        status, answer = self.tenant.ask("wait", *argv)
        (row,) = answer["policies"]
        self.assertEqual(0 if row["in_force"] else 3, status)
        return f"{row['reason']}: {row['message']}"

    @thorough
    def test_wait_ends_when_packets_follow_the_policy_and_otherwise_says_why(self):
        db, web = self.labelled("db"), self.labelled("web", "n2")
        sender, address = web.ready().netns, db.ready().ip
        lab.eventually("a connection", lambda: connects(sender, address))
        for peers, passes in (([], False), ([rule(WEB)], True), ([rule(DB, on(8080))], False)):
            wanted = network_policy("db", spec(DB, ingress=peers))
            self.tenant.apply(wanted, "--server-side")
            self.assertRegex(self.verdict("policy/db"), "^InForce")
            self.assertEqual(passes, connects(sender, address), peers)

        before = lab.get(f"{POLICIES}/db")
        self.tenant.apply(wanted, "--server-side")
        self.restart("controller")
        self.tenant.apply(network_policy("big", spec(WEB, [rule(*map(on, range(1, 2002)))])))
        self.assertRegex(self.verdict("policy/big"), "^PolicyInvalid: .* over 2000 pairs")
        self.assertEqual(before, lab.get(f"{POLICIES}/db"))
        policy.delete(OWN, "big")
        self.check_who_may_write(before)

        self.stop("neutron")
        self.tenant.apply(network_policy("db", spec(DB, ingress=[rule(WEB)])), "--server-side")
        lab.eventually(
            "the outage", lambda: "NeutronUnavailable" in self.verdict("policy/db", "--timeout=5")
        )
        lab.start("neutron")
        self.assertRegex(self.verdict("policy/db"), "^InForce")
        self.assertTrue(connects(sender, address))

        self.stop("controller")
        self.tenant.apply(wanted, "--server-side")
        self.assertRegex(self.verdict("policy/db", "--timeout=1"), "^NoVerdict.*may not read its")
        answer = lab.ask("wait", f"policy/{OWN}/db", "--timeout=0")[1]
        self.assertIn("None is running", answer["policies"][0]["message"])

    def check_who_may_write(self, in_force):
        metadata = in_force["metadata"]
        status = metadata["annotations"][POLICY_STATUS_KEY]
        generation = metadata["generation"]
        ahead = status.replace(f"/{generation}/", f"/{generation + 1}/")
        annotate = "annotate", "--overwrite", "networkpolicy/db"
        refused = self.tenant.kubectl(*annotate, f"{POLICY_STATUS_KEY}={ahead}")
        self.assertIn("Only the controller may say", refused.stderr)
        self.assertEqual(0, self.tenant.kubectl(*annotate, f"{POLICY_STATUS_KEY}-").returncode)
        self.assertRegex(self.verdict("policy/db"), "^InForce")
        for change in ({"spec": {"ingress": [{}]}}, {"metadata": {"annotations": {"a": "b"}}}):
            with self.assertRaisesRegex(LabError, "k8s-neutron-policy-status"):
                kube_api.call("PATCH", f"{POLICIES}/db", change, user=CONTROLLER)

    @thorough
    def test_trace_and_show_agree_with_packets_and_name_what_is_hidden(self):
        tenant, stranger = self.tenant, self.labelled("stranger", namespace=OTHER)
        front = self.service("front", [port(80, 8080)], selector={"app": "db"})
        each = self.service("each", [8080], selector={"app": "db"}, clusterIP="None")
        db = self.workload("StatefulSet", "db", "n1", serviceName=each.name)
        web, batch = self.workload("Deployment", "web", "n2"), self.labelled("batch")
        for pod in (db, web, batch, stranger):
            pod.ready()
        rules = [rule(WEB, on(8080)), rule(namespaces(team="red"), on(9090))]
        policy.put(OWN, "db", spec(DB, ingress=rules))
        self.assertRegex(self.verdict("policies"), "^InForce")

        _, shown = tenant.ask("show", "policy", "db")
        matches = [(row["rule"], row["matches"]) for row in shown["rules"]]
        wanted = [("selects", [f"{OWN}/db-0"]), ("ingress[0]", [f"{OWN}/{web.name}"])]
        self.assertEqual([*wanted, ("ingress[1]", [])], matches)
        self.assertIn("unknown, since you may not read", shown["rules"][2]["note"])
        _, answer = tenant.ask("trace", f"pod/{batch.name}", front.name)
        self.assertEqual("unknown", answer["verdict"])
        self.assertRegex(
            answer["summary"], "No ingress rule .* may not read ClusterNetworkPolicies"
        )

        tenant.may_list_cluster_policies()
        for source, pod, destination, verdict in (
            ("deployment/web", web, f"{front.name}.{OWN}.svc.cluster.local", "allowed"),
            ("deployment/web", web, f"db-0.{each.name}:8080", "allowed"),
            (f"pod/{batch.name}", batch, "statefulset/db:8080", "blocked"),
            (f"pod/{OTHER}/{stranger.name}", stranger, "statefulset/db:8080", "blocked"),
        ):
            status, answer = tenant.ask("trace", source, destination)
            self.assertEqual((verdict, verdict != "allowed"), (answer["verdict"], bool(status)))
            self.assertEqual(verdict == "allowed", connects(pod.netns, db.ip))
            self.assertNotIn(stranger.ip, json.dumps(answer))
        hidden = tenant.kubectl("neutron", "show", stranger.ip)
        self.assertEqual((3, ""), (hidden.returncode, hidden.stdout))
        self.assertIn("is unknown, since you may not read", hidden.stderr)
        self.check_cluster_policy(web, db, front)

    def check_cluster_policy(self, web, db, front):
        def among(selected):
            return {"pods": {"namespaceSelector": {}, **selected}}

        denial = {"name": "no-web", "action": "Deny", "from": [among(WEB)]}
        wanted = {"tier": "Admin", "priority": 1, "subject": among(DB), "ingress": [denial]}
        policy.put_cluster_wide("guard", wanted)
        self.assertRegex(self.verdict("clusterpolicy/guard"), "^InForce")
        self.assertFalse(connects(web.netns, db.ip))
        for _, answer in (
            self.tenant.ask("trace", "deployment/web", front.name),
            lab.ask("trace", f"deployment/{OWN}/web", front.name),
        ):
            self.assertEqual(("blocked", []), (answer["verdict"], answer["differences"]))
            self.assertIn("rule 1 (no-web) of clusterpolicy/guard, in the Admin", answer["summary"])
        policies = lab.ask("show", f"statefulset/{OWN}/db")[1]["policies"]
        self.assertEqual(
            {f"policy/{OWN}/db": True, "clusterpolicy/guard": True},
            {row["policy"]: row["in_force"] for row in policies},
        )
