"""The commands, with the files that an operator gives them, and what they say of Services."""

import json
import os
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.e2e import lab
from tests.e2e.case import LabTest, thorough
from tests.e2e.pod import PROBED, SERVE
from tools.labctl import hosts, layout, pki, process, seed
from tools.labctl.kubernetes import kubectl
from tools.labctl.rest import keystone, neutron

BIN = layout.PRODUCT_VENV / "bin"
DEPLOYED = "/etc/k8s-neutron/k8s-neutron.conf"
NO_HTTP = "[health_server]\nport = 0\n[prometheus_exporter]\ncontroller_exporter_port = 0\n"
KUBECONFIG = f"[kubernetes]\nkubeconfig = {layout.KUBECONFIG}\n"

KURYR_CONF = f"""\
[DEFAULT]
debug = True
bindir = $pybasedir/libexec/kuryr
use_stderr = true

[kubernetes]
api_root = {layout.API_SERVER}  # not the cluster IP
token_file = ""
ssl_client_crt_file = {layout.PKI}/admin.crt
ssl_client_key_file = {layout.PKI}/admin.key
ssl_ca_crt_file = {pki.CA}
enabled_handlers = vif,endpoints,service,
                   kuryrloadbalancer,kuryrport
pod_vif_driver = neutron-vif
pod_subnets_driver = default
nodes_subnets_driver = config
vif_pool_driver = noop
endpoints_driver_octavia_provider = ovn

[neutron]
auth_uri = {layout.KEYSTONE}
auth_url = {layout.KEYSTONE}
auth_type = password
username = {seed.CONTROLLER_USER}
password = {layout.PASSWORD}
project_name = {seed.PROJECT}
project_domain_name = Default
user_domain_name = Default
cafile = "{layout.CLOUD_CA}"
signing_dir = /var/cache/kuryr
memcached_servers = localhost:11211

[neutron_defaults]
ovs_bridge = br-int
project = {seed.PROJECT}
pod_subnet = pod-subnet ; by name
pod_security_groups = vms,default
service_subnet = k8s-neutron-services-v4, k8s-neutron-services-v6
resource_tags = from-kuryr
network_device_mtu = 1500

[namespace_subnet]
pod_router = unused
pod_subnet_pool = unused

[octavia_defaults]
lb_algorithm = SOURCE_IP_PORT
member_mode = L2
enforce_sg_rules = false

[cni_daemon]
docker_mode = true
netns_proc_dir = /host_proc

[cache_defaults]
enabled = true
""".replace("\n", "\r\n")


class CommandsTest(LabTest):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def file(self, name, text):
        (self.folder / name).write_bytes(text.encode())
        return self.folder / name

    def flags(self, text, deployed=True):
        first = ["--config-file", DEPLOYED] if deployed else []
        return [*first, "--config-file", self.file("more.conf", NO_HTTP + text)]

    def bootstrap(self, text, *argv, deployed=False, env=None):
        flags = self.flags(text, deployed)
        return lab.attempt("ctl", BIN / "k8s-neutron", "bootstrap", *flags, *argv, env=env)

    @thorough
    def test_a_kuryr_conf_runs_the_controller_which_tells_systemd_and_stops_cleanly(self):
        self.stop("controller")
        systemd = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        systemd.bind(str(self.folder / "notify"))
        systemd.settimeout(90)
        with (self.folder / "log").open("w") as log:
            controller = subprocess.Popen(
                [BIN / "k8s-neutron-controller", "--config-file", self.file("k.conf", KURYR_CONF)],
                env={"NOTIFY_SOCKET": systemd.getsockname()},
                stdout=log,
                stderr=log,
            )
        self.addCleanup(controller.wait)
        self.addCleanup(controller.kill)
        self.assertIn(b"READY=1", systemd.recv(1000))

        pod = self.pod("pod").ready()
        lab.eventually("its tag", lambda: "from-kuryr" in pod.port()["tags"])
        groups = [neutron.find("security_group", id=id)[0] for id in pod.port()["security_groups"]]
        self.assertCountEqual(["vms", "default"], [group["name"] for group in groups])
        self.assertEqual(lab.MTU, pod.interface()["mtu"])

        controller.send_signal(signal.SIGTERM)
        self.assertEqual(0, controller.wait(60))
        self.assertIn(b"STOPPING=1", systemd.recv(1000))
        logged = (self.folder / "log").read_text()
        for unwanted in (layout.PASSWORD, "PRIVATE KEY", "gAAAA", "WARNING", "Traceback"):
            self.assertNotIn(unwanted, logged)

    @thorough
    def test_each_wrong_setting_stops_the_start_with_one_line(self):
        daemons = layout.on_disk("n1", "/etc/k8s-neutron/token")
        untrusted = [("neutron", "cafile =", "cafile: cannot verify")] if layout.CLOUD_CA else []
        for section, setting, words in (
            *untrusted,
            ("neutron", "password = not-the-password", "[neutron]: Keystone refuses the login"),
            ("neutron", f"auth_url = {layout.NEUTRON}/nothing", "auth_url"),
            ("neutron", "user_domain_name = Atlantis", "Keystone refuses the login"),
            ("neutron", f"endpoint_override = {layout.KEYSTONE}", "endpoint_override"),
            ("kubernetes", f"api_root = {layout.KEYSTONE}", "api_root"),
            ("neutron", "region_name = Atlantis", "region_name"),
            ("neutron_defaults", "project = demo", "[neutron_defaults] project"),
            (
                "neutron_defaults",
                "node_subnet = nowhere",
                "node_subnet: project k8s sees no subnet",
            ),
            ("kubernetes", "pod_subnets_driver = default", "pod_subnet: is not set"),
            ("namespace_subnet", "pod_subnet_pool = none", "sees no subnet pool 'none'"),
            ("neutron_defaults", "pod_security_groups = vms, nobody", "security group 'nobody'"),
            ("kubernetes", "ssl_ca_crt_file =", "ssl_ca_crt_file: cannot verify"),
            ("kubernetes", f"token_file = {self.file('t', 'not-the-token')}", "token_file"),
            ("kubernetes", f"token_file = {daemons}", "rbac.yaml"),
            ("health_server", "port = 8082", "[health_server] port"),
        ):
            flags = self.flags(f"[{section}]\n{setting}\n")
            done = lab.attempt("ctl", "timeout", "60", BIN / "k8s-neutron-controller", *flags)
            output = done.stdout + done.stderr
            self.assertEqual((1, 1), (done.returncode, len(output.splitlines())), output)
            self.assertIn(words, output)
            self.assertNotIn("not-the-", output)

    @thorough
    def test_application_credentials_work_from_options_and_from_clouds_yaml(self):
        login = {
            "OS_AUTH_URL": layout.KEYSTONE,
            "OS_CACERT": layout.CLOUD_CA,
            "OS_USERNAME": seed.CONTROLLER_USER,
            "OS_PASSWORD": layout.PASSWORD,
            "OS_PROJECT_NAME": seed.PROJECT,
            "OS_USER_DOMAIN_NAME": "Default",
            "OS_PROJECT_DOMAIN_NAME": "Default",
        }
        secret = "a $ecret; with#signs"
        create = ("application", "credential", "create", "-f", "json", "--secret", secret)
        made = json.loads(
            lab.attempt("ctl", "openstack", *create, self.unique("a"), env=login).stdout
        )
        made = {key.lower(): value for key, value in made.items()}
        user = keystone.find("user", name=seed.CONTROLLER_USER)[0]["id"]
        path = f"users/{user}/application_credentials/{made['id']}"
        self.at_the_end(lambda: keystone.call("DELETE", path))
        auth = {
            "auth_url": layout.KEYSTONE,
            "application_credential_id": made["id"],
            "application_credential_secret": secret,
        }
        options = "".join(f"{key} = {value}\n" for key, value in auth.items())
        options += f"cafile = {layout.CLOUD_CA}\n"
        cloud = {"auth_type": "v3applicationcredential", "auth": auth, "cacert": layout.CLOUD_CA}
        clouds = {"clouds": {"lab": cloud}}
        from_file = {"OS_CLIENT_CONFIG_FILE": str(self.file("clouds.yaml", json.dumps(clouds)))}
        for text, env in ((options, {}), ("cloud = lab\n", from_file), ("", login)):
            done = self.bootstrap(f"{KUBECONFIG}[neutron]\n{text}", "--offer", "pod-net", env=env)
            self.assertEqual((0, ""), (done.returncode, done.stderr))
            self.assertTrue(Path(DEPLOYED).read_text().endswith(done.stdout))

        self.configure(
            "controller",
            f"[neutron]\nauth_type = v3applicationcredential\n"
            f"project_name =\nproject_domain_name =\nusername =\n{options}",
        )
        self.pod("pod").ready()

    @thorough
    def test_bootstrap_creates_once_what_pods_then_run_on(self):
        project = keystone.create("project", name=self.unique("new"), domain_id="default")["id"]
        self.at_the_end(lambda: keystone.call("DELETE", f"projects/{project}"))

        def resources():
            kinds = ("security_group", "network", "subnet", "router")
            return {kind: neutron.find(kind, project_id=project) for kind in kinds}

        def revisions():
            found = (resource for listed in resources().values() for resource in listed)
            return {resource["id"]: resource["revision_number"] for resource in found}

        def delete_resources():
            for port in neutron.find("port", project_id=project):
                if port["device_owner"] == "network:router_interface":
                    path = f"routers/{port['device_id']}/remove_router_interface"
                    neutron.call("PUT", path, {"port_id": port["id"]})
                else:
                    neutron.call("DELETE", f"ports/{port['id']}")
            for kind in ("router", "network", "security_group"):
                for resource in resources()[kind]:
                    neutron.call("DELETE", f"{kind.replace('_', '-')}s/{resource['id']}")

        self.at_the_end(delete_resources)
        user = keystone.find("user", name=seed.CONTROLLER_USER)[0]["id"]
        for name in ("member", "service"):
            role = keystone.find("role", name=name)[0]["id"]
            keystone.call("PUT", f"projects/{project}/users/{user}/roles/{role}")
        login = f"[neutron]\nproject_name = {self.unique('new')}\n"
        unset = "project pod_security_groups offered_subnets node_subnet node_security_groups"
        unset += " service_subnet"
        login += lab.SHARED_MODE + "".join(f"{option} =\n" for option in unset.split())
        fresh = login = f"{login}[namespace_subnet]\npod_router =\npod_subnet_pool =\n"
        ranges = ("--cidr", "10.79.0.0/24", "--cidr", "fd79::/64")

        first = self.bootstrap(fresh, *ranges, deployed=True)
        self.assertEqual(0, first.returncode, first.stderr)
        created = revisions()
        self.assertEqual(
            [False, False], [subnet["enable_dhcp"] for subnet in resources()["subnet"]]
        )
        for text, argv in ((fresh, ranges), (fresh, ()), (login + first.stdout, ())):
            again = self.bootstrap(text, *argv, deployed=True)
            self.assertEqual((first.stdout, ""), (again.stdout, again.stderr))
        clash = self.bootstrap(fresh, "--cidr", "10.80.0.0/24", deployed=True)
        self.assertIn("--cidr: this cluster's pods have 10.79.0.0/24", clash.stderr)
        for cidr, holder in (
            ("10.79.0.0/16", "the pods' subnet"),
            ("10.96.8.0/24", "the Service range"),
            ("172.30.0.0/24", "the node n1"),
            ("203.0.113.0/25", "the subnet public-v4"),
        ):
            self.assertIn(holder, self.bootstrap(fresh, "--node-cidr", cidr, deployed=True).stderr)
        self.assertEqual(created, revisions())

        routed = self.bootstrap(fresh, "--external-network", "public", deployed=True)
        self.assertEqual(0, routed.returncode, routed.stderr)
        self.assertIn("# 10.96.0.0/15, fd00:96::/111\nservice_subnet = ", routed.stdout)
        self.configure("controller", lab.NO_WARM_PORTS)  # They would stay in the usual project.
        lab.await_rest()
        no_services = "[neutron_defaults]\nservice_subnet =\n"
        self.configure("controller", f"{login}{routed.stdout}{no_services}{lab.NO_WARM_PORTS}")
        client, other = self.pod("a", "n1", script=SERVE, container=PROBED), self.pod("b", "n2")
        for address in (*other.ready().ips, "203.0.113.1"):
            self.assert_reaches(client.ready(), address)
        client.delete()
        other.delete()

    def test_the_daemon_has_no_more_than_it_needs(self):
        self.assertNotIn("[neutron]", hosts.on("n1", "cat", DEPLOYED))
        status = Path(f"/proc/{process.pid('daemon-n1')}/status").read_text()
        self.assertIn("CapPrm:\t0000000000000002", status)  # CAP_DAC_OVERRIDE alone.
        account = "--as=system:serviceaccount:k8s-neutron:k8s-neutron-daemon"
        rules = kubectl("auth", "can-i", "--list", "--no-headers", "-n", "k8s-neutron", account)
        granted = {" ".join(line.split()) for line in rules.splitlines() if line[0] != " "}
        self.assertEqual(
            {
                "configmaps [] [] [list watch]",
                "endpointslices.discovery.k8s.io [] [] [list watch]",
                "namespaces [] [kube-system] [list watch]",
                "services [] [] [list watch]",
            },
            {rule for rule in granted if not rule.startswith("selfsubject")},
        )

        nobody = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
        connect = (
            "import socket; socket.socket(socket.AF_UNIX).connect('/run/k8s-neutron/cni.sock')"
        )
        done = lab.attempt("n1", *nobody, "/usr/bin/python3", "-c", connect)
        self.assertIn("PermissionError", done.stderr)
        second = lab.attempt("n1", BIN / "k8s-neutron-daemon")
        self.assertEqual(1, second.returncode)
        self.assertIn("Another daemon", second.stderr)
        self.assert_reaches(self.pod("a").ready(), self.pod("b", "n2").ready().ip)
        self.assertGreater(lab.metric("n1", "k8s_neutron_cni_requests_total", '"ADD"', '"0"'), 0)

    def test_systemd_accepts_the_units_and_finds_them_hardened(self):
        root = layout.DEBS
        env = {**os.environ, "LD_LIBRARY_PATH": str(root / "usr/lib/x86_64-linux-gnu/systemd")}
        env["SYSTEMD_UNIT_PATH"] = f"{root}/lib/systemd/system:{root}/usr/lib/systemd/system"
        for name, exposure in (("controller", 25), ("daemon", 45)):
            unit = layout.CHECKOUT / f"etc/systemd/k8s-neutron-{name}.service"
            for argv in (
                ("verify", "--recursive-errors=no"),
                ("security", "--offline=yes", f"--threshold={exposure}"),
            ):
                analyze = [root / "usr/bin/systemd-analyze", *argv, unit]
                done = subprocess.run(analyze, env=env, capture_output=True, text=True)
                self.assertEqual((0, ""), (done.returncode, done.stderr), done.stdout)
