"""docs/upgrade.md, from the last release, while pods call their Services."""

import contextlib
import select
import tempfile
from pathlib import Path

from tests.e2e import lab, policy, release, traffic, upheaval
from tests.e2e.case import OURS, thorough
from tests.e2e.service import port
from tools.labctl import layout, process, product
from tools.labctl.chaos import netns
from tools.labctl.chaos.repeating import repeating
from tools.labctl.chaos.stage import more_quota
from tools.labctl.kubernetes import kubectl
from tools.labctl.rest import neutron

PORTS = (80, port(80, protocol="UDP"))
HELD_PORT = 7001


class Requests:
    """New connections of several kinds in turn. A datagram is never sent twice."""

    def __init__(self, allowed, forbidden):
        self._allowed, self._forbidden = allowed, forbidden
        self.step = "before the upgrade"
        self.rounds = self.answered = 0
        self.lost, self.intrusions = [], []

    def are_in_order(self):
        is_open = all(request(1) for request in self._allowed.values())
        return is_open and not any(request(0.5) for request in self._forbidden.values())

    @contextlib.contextmanager
    def running(self):
        with repeating(self._ask_allowed, 0.02), repeating(self._ask_forbidden, 0):
            yield

    def go_on(self):
        wanted = self.rounds + 20
        lab.eventually("more requests", lambda: self.lost or self.rounds > wanted)

    def _ask_allowed(self):
        for name, request in self._allowed.items():
            if request(5):
                self.answered += 1
            else:
                self.lost.append((self.step, name))
        self.rounds += 1

    def _ask_forbidden(self):
        asked = self._forbidden.items()
        self.intrusions += [(self.step, name) for name, request in asked if request(0.1)]


def requests_to(service, client):
    def request(address, protocol):
        return lambda seconds: traffic.ask(source, address, 80, protocol, seconds)

    source = client.netns
    return {
        f"{client.name} to {address} {protocol}": request(address, protocol)
        for address in service.ips
        for protocol in ("TCP", "UDP")
    }


def requests_to_api(client):
    def request(seconds):
        with traffic.socket_in(source) as link:
            link.settimeout(seconds)
            return link.connect_ex((address, 443)) == 0

    source, address = (
        client.netns,
        lab.get("namespaces/default/services/kubernetes")["spec"]["clusterIP"],
    )
    return {f"{client.name} to the API": request}


class UpgradeTest(upheaval.UpheavalTest):
    @thorough
    def test_no_request_is_lost_and_none_gets_past_a_policy(self):
        self.deploy_the_release()
        self.start_workload()
        requests = Requests(
            requests_to(self.web, self.plain)
            | requests_to(self.web, self.isolated)
            | requests_to_api(self.plain),
            requests_to(self.secret, self.isolated),
        )
        control = Requests(requests_to(self.secret, self.a), {})
        lab.eventually("the release's Services", control.are_in_order, 150)
        lab.eventually("the release's policies", requests.are_in_order, 150)
        self.assertFalse(netns.has_table(self.isolated.netns))
        self.assertTrue(self.rules_name(self.web.ip))
        held = self.hold_connections(self.plain) + self.hold_connections(self.isolated)
        logs = {name: process.log_file(name).stat().st_size for name in OURS}

        with requests.running():
            requests.step = "permissions"
            kubectl("apply", "-f", layout.CHECKOUT / "etc/kubernetes/rbac.yaml")
            self.assertEqual("fail", self.verdict_on_other_pods())
            for node in layout.NODES:
                requests.go_on()
                self.start_a_pod(f"released-{node}", node)
                requests.step = f"daemon-{node}"
                lab.restart(f"daemon-{node}")
                self.succeed("install-cni", *release.cni_folders(node))
            self.assertTrue(netns.has_table(self.isolated.netns))
            requests.go_on()
            self.assert_open(held)
            requests.step = "controller"
            lab.restart("controller")
            lab.eventually("the cluster IP's rules to go", lambda: not self.rules_name(self.web.ip))
            lab.await_calm()
            requests.go_on()
            self.assert_open(held)
            requests.step = "old roles"
            release.delete_old_roles()
            self.assertEqual("ok", self.verdict_on_other_pods())
            self.start_a_pod("confined", "n1")
            requests.step = "router option"
            release.remove_router_option()
            requests.go_on()
        print(f"{requests.answered} requests were answered")
        self.assertEqual(([], []), (requests.lost, requests.intrusions))

        newcomer = self.pod("new", "n2", labels={"app": "isolated"}).ready()
        self.assertTrue(
            Requests(*(requests_to(s, newcomer) for s in (self.web, self.secret))).are_in_order()
        )
        for name, size in logs.items():
            self.assertNotIn(b"Traceback", process.log_file(name).read_bytes()[size:])

    def verdict_on_other_pods(self):
        checks = lab.ask("doctor", "node", host="n1")[1]["checks"]
        (result,) = (check["result"] for check in checks if check["check"] == "other-pods")
        return result

    def start_a_pod(self, name, node):
        pod = self.pod(name, node).ready()
        self.assert_reaches(pod, self.plain.ip)
        self.assertNotIn("FailedCreatePodSandBox", str(lab.warnings(pod.uid)))

    def deploy_the_release(self):
        folder = Path(self.enterClassContext(tempfile.TemporaryDirectory()))
        self.enterContext(more_quota())
        upheaval.drain()
        self.uninstall()
        self.at_the_end(policy.delete_all)
        self.at_the_end(release.delete_old_roles)
        release.deploy(folder)
        self.at_the_end(release.remove_router_option)
        product.await_networks()

    def start_workload(self):
        servers, clients = policy.pods(app="web"), policy.pods(app="isolated")
        anyone = policy.rule(policy.pods())
        policy.put(lab.NAMESPACE, "web", policy.spec(servers, ingress=[anyone]))
        policy.put(lab.NAMESPACE, "client", policy.spec(clients, [], [policy.rule(servers)]))
        self.a, self.b, self.plain, self.isolated = (
            self.pod(name, node, labels={"app": app})
            for name, node, app in (
                ("a", "n1", "web"),
                ("b", "n2", "web"),
                ("plain", "n2", "secret"),
                ("isolated", "n1", "isolated"),
            )
        )
        both = {"ipFamilyPolicy": "RequireDualStack"}
        held = port(HELD_PORT, HELD_PORT)
        self.web = self.service("web", (*PORTS, held), selector={"app": "web"}, **both)
        self.secret = self.service("secret", PORTS, selector={"app": "secret"})
        for pod in (self.a, self.b, self.plain):
            self.addCleanup(traffic.Responder(pod.ready().netns, pod.name, [7000]).close)
        self.isolated.ready()
        self.listeners = [self.enterContext(traffic.socket_in(p.netns)) for p in (self.a, self.b)]
        for listener in self.listeners:
            listener.bind(("", HELD_PORT))
            listener.listen()
        lab.eventually("both members", lambda: len(self.web.members("TCP", HELD_PORT)) == 4, 150)
        self.web.load_balancer()

    def hold_connections(self, client):
        """So many that a new choice of backends would break some of them."""
        source, address, pairs = client.netns, self.web.ip, []
        for _ in range(8):
            near = self.enterContext(traffic.socket_in(source))
            near.connect((address, HELD_PORT))
            (listener,) = select.select(self.listeners, [], [], 20)[0]
            pairs.append((near, self.enterContext(listener.accept()[0])))
        return pairs

    def assert_open(self, pairs):
        for near, far in pairs:
            far.settimeout(5)
            for sender, receiver in ((near, far), (far, near)):
                sender.sendall(b"?")
                self.assertEqual(b"?", receiver.recv(1))

    def rules_name(self, address):
        return f"{address}/32" in str([*map(neutron.find, ("security_group", "address_group"))])
