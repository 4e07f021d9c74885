"""What a pod on a guest must find behind Services and on its node, whatever the guest's kind."""

from pathlib import Path

from tests.e2e import datagrams, lab, policy, traffic
from tests.e2e.guest import GuestTest
from tests.e2e.pod import IDLE, LABEL, SERVE, python
from tests.e2e.policy import pods, rule, spec
from tests.e2e.rolling import Deployment, steadily
from tests.e2e.service import DRAINING, DUAL, UNREADY, port
from tools.labctl import guest_node, layout
from tools.labctl.kubernetes import kubectl

_DNS_CACHE = "169.254.25.10"
_HOST_PORT = 19103


def answering(name, address, number):
    """What makes a pod answer datagrams at a port, which it declares."""
    wanted = python(Path(datagrams.__file__).read_text())
    wanted["container"]["command"] += ["serve", name, address, str(number)]
    wanted["container"]["ports"] = [{"containerPort": number, "protocol": "UDP"}]
    return wanted


class GuestServiceTest(GuestTest):
    def assert_translates(self, pod, other):
        """The pod on the guest follows Services that no load balancer would serve that way."""
        ports = [port(80, 8080), port(81, "nobody")]
        selector = {LABEL: "", "behind": pod.name}
        for each in (pod, other):
            kubectl("label", "-n", each.namespace, "pod", each.name, f"behind={pod.name}")
        service = self.service("table", ports, selector=selector, type="NodePort", **DUAL)

        def await_names(what, is_wanted, *where):
            lab.eventually(what, lambda: is_wanted(self.pages(pod, *where)), 150)

        both, node_port = {pod.name, other.name}, service.read()["spec"]["ports"][0]["nodePort"]
        for address, node in zip(service.ips, (layout.ADDRESS, layout.ADDRESS_V6), strict=True):
            await_names("both backends", both.__eq__, address)
            await_names("both at a node port", both.__eq__, node["n1"], node_port)
            self.assertIn("Connection refused", self.pages(pod, address, 81).pop())
        service.change(sessionAffinity="ClientIP")
        await_names("affinity", lambda heard: len(heard) == 1 and heard < both, service.ip)
        service.change(sessionAffinityConfig={"clientIP": {"timeoutSeconds": 1}})
        first = self.page(pod, service.ip, 80)

        def has_moved():
            return self.page(pod, service.ip, 80) in both - {first}

        lab.eventually("the affinity to end", has_moved, 150, pause=1.2)
        service.change(
            sessionAffinity="None", sessionAffinityConfig=None, internalTrafficPolicy="Local"
        )
        await_names("the local backend", {pod.name}.__eq__, service.ip)
        service.change(internalTrafficPolicy="Cluster")
        await_names("both again", both.__eq__, service.ip)
        service.change(trafficDistribution="PreferSameNode")
        await_names("the near backend", {pod.name}.__eq__, service.ip)
        self.put_in_zone(pod.node, "near")
        self.put_in_zone(other.node, "far")
        service.change(trafficDistribution=None)
        await_names("both without a preference", both.__eq__, service.ip)
        service.change(trafficDistribution="PreferClose")
        await_names("the backend in its zone", {pod.name}.__eq__, service.ip)
        service.change(selector={**selector, "nothing": ""})
        await_names("a refusal", lambda heard: "refused" in heard.pop(), service.ip)

    def pages(self, pod, address, number=80):
        """What a dozen requests get: the pages, and wget's messages."""
        host = f"[{address}]" if ":" in address else address
        loop = f"for _ in $(seq 12); do wget -qO- http://{host}:{number} 2>&1; done; true"
        return set(pod.run("timeout", "60", "sh", "-c", loop).splitlines())

    def assert_loses_no_request(self, pod):
        """The pod on the guest asks steadily, during a rolling update and a change of selector."""
        # The emulated daemon follows the endpoints many times slower than a real node's.
        deployment = Deployment(self.unique("roll"), pre_stop_seconds=10)
        self.addCleanup(deployment.delete)
        last = self.pod("last", "n2", script=SERVE, labels={LABEL: "", "app": "last"})
        service = self.service("roll", [port(80, 8080)], selector=deployment.labels)
        deployment.await_rollout()
        self.await_page("old", pod, service.ip, 80)
        self.await_page(last.name, pod, last.ready().ip, 8080)
        with steadily(lambda: self.pages(pod, service.ip)) as heard:
            lab.eventually("the first requests", lambda: heard, 150)
            deployment.update()
            lab.eventually("the new pods", lambda: {"new"} in heard, 150)
            service.change(selector={"app": "last"})
            lab.eventually("the last backend", lambda: {last.name} in heard, 150)
        self.assertEqual({"old", "new", last.name}, set().union(*heard))

    def await_page(self, expected, pod, *where):
        lab.eventually(f"{expected} at {where}", lambda: self.page(pod, *where, 5) == expected, 90)

    def await_udp(self, expected, pod, *where):
        lab.eventually(f"{expected} at {where}", lambda: pod.ask_udp(*where) == expected, 150)

    def assert_udp_flows_follow(self, pod):
        """A flow of the pod on the guest gets its first backend, and moves when that one goes."""
        for name in ("first", "second"):
            self.pod(name, "n2", labels={LABEL: "", "udp": name}, **answering(name, "::", 7000))
        service = self.service("udp", [port(80, protocol="UDP")], selector={"udp": "none"}, **DUAL)
        for name, heard in (("none", "refused"), ("first", "first 100"), ("second", "second 100")):
            service.change(selector={"udp": name})
            for address in service.ips:
                self.await_udp(heard, pod, address, 80)
        for address in service.ips:
            for size in (1500, 4000):
                self.await_udp(f"second {size}", pod, address, 80, size)

    def assert_node_is_reached(self, pod, other, query_size, families):
        """Both pods reach the guest's kubelet, a hostNetwork endpoint and a hostPort.

        The guest's Node has an address of so many IP families. Returns the first, at which port
        8081 is served but not open.
        """
        selector = {LABEL: "", "on": "host"}
        script = f"mkdir /w; cd /w; echo host >index.html; httpd -p 8080; httpd -p 8081; {IDLE}"
        on_host = {"hostNetwork": True, "labels": selector}
        endpoint = self.pod("host", lab.GUEST, script=script, **on_host)
        service = self.service("host", [port(80, 8080)], selector=selector, **DUAL)
        for argv in (
            ("sysctl", "-w", "net.ipv4.conf.all.rp_filter=1"),  # As on Red Hat's systems.
            ("modprobe", "dummy"),
            ("ip", "link", "add", "nodelocaldns", "type", "dummy"),
            ("ip", "address", "add", f"{_DNS_CACHE}/32", "dev", "nodelocaldns"),
        ):
            guest_node.on(lab.GUEST, *argv)
        self.addCleanup(guest_node.on, lab.GUEST, "ip", "link", "del", "nodelocaldns")
        self.pod("cache", lab.GUEST, hostNetwork=True, **answering("cache", _DNS_CACHE, 53))

        host_ips = [entry["ip"] for entry in endpoint.ready().read()["status"]["hostIPs"]]
        self.assertEqual(families, len(host_ips))
        host_ip = host_ips[0]
        lower_address = lab.node_addresses(lab.GUEST)[0][0]
        mapping = {"ports": [{"containerPort": 8080, "hostPort": _HOST_PORT}]}
        mapped = self.pod("mapped", lab.GUEST, script=SERVE, container=mapping)
        self.pod("udp", lab.GUEST, hostNetwork=True, **answering("host", host_ip, 8125))
        mapped.ready()  # On a busy machine, the emulated portmap takes over a minute.
        for client in (pod, other):
            for address, cluster_ip in zip(host_ips, service.ips, strict=False):
                self.await_page("host", client, cluster_ip, 80)
                self.await_page(mapped.name, client, address, _HOST_PORT)
            self.assertIsNone(self.page(client, lower_address, 8081, seconds=3))
            for address in (host_ip, layout.ADDRESS["n1"]):
                # Only kubelet's TLS server is there to call plain HTTP a bad request.
                fetch = f"timeout 20 wget -qO- http://{address}:10250 2>&1; true"
                self.assertIn("400 Bad Request", client.run("sh", "-c", fetch))
        self.await_udp("host 100", pod, host_ip, 8125)
        self.await_udp(f"cache {query_size}", pod, _DNS_CACHE, 53, query_size)
        return host_ip

    def assert_backends_are_chosen(self, pod):
        """The pod has the label role=client. Its backends are on another node."""
        selector = {LABEL: "", "app": "chosen"}
        a, b = (self.pod(name, "n2", labels={**selector, "name": name}) for name in "ab")
        for name, backend in (("a", a), ("b", b)):
            self.addCleanup(traffic.Responder(backend.ready().netns, name, [7000]).close)
        from_a, from_b = (f"{name} 7000 {pod.ip}" for name in "ab")

        def answers(address):
            connect = f"timeout 2 nc {address} 80 </dev/null"
            loop = f"for _ in $(seq 10); do {connect} && echo; done 2>/dev/null; true"
            return set(pod.run("sh", "-c", loop).splitlines()) - {""}

        def await_answers(what, expected, address):
            lab.eventually(what, lambda: answers(address) == expected, 150)

        offered = layout.OFFERED_EXTERNAL_IP
        exposed = self.service("web", selector=selector, type="LoadBalancer", externalIPs=[offered])
        for address in (exposed.ip, offered, exposed.external_ip()):
            await_answers(f"both backends at {address}", {from_a, from_b}, address)

        own = self.service("own")
        own.set_endpoints((a.ip, DRAINING), (b.ip, UNREADY))
        await_answers("the terminating backend", {from_a}, own.ip)

        # A sidecar's rule matches only if it comes before the pod's Service table.
        hook = "type nat hook output priority -100"
        to_sidecar = f"ip daddr {own.ip} tcp dport 80 redirect to :8080"
        pod.run_in_network("nft", f"table ip mesh {{ chain c {{ {hook}; {to_sidecar}; }}; }}")
        self.assertEqual(pod.name, self.page(pod, own.ip, 80))

        policy.put(lab.NAMESPACE, "to-b", spec(pods(role="client"), egress=[rule(pods(name="b"))]))
        lab.eventually("the policy", lambda: pod.ask_udp(a.ip, 7000) == "silent", 150)
        await_answers("the allowed backend alone", {from_b}, exposed.ip)

        signal_daemon = "bash", "-c", 'kill "-$0" -- "-$(cat /run/daemon.pid)"'
        self.addCleanup(guest_node.on, lab.GUEST, *signal_daemon, "CONT")
        guest_node.on(lab.GUEST, *signal_daemon, "STOP")
        pod.run_in_network("nft", "flush", "ruleset")
        self.assertNotIn(from_a, answers(exposed.ip))
        policy.delete(lab.NAMESPACE, "to-b")
        await_answers("the load balancer to deliver", {from_a, from_b}, exposed.ip)
