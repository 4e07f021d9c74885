"""The lab's own interface, which the README promises."""

import re
import subprocess

from tests.e2e import lab
from tests.e2e.case import LabTest
from tests.e2e.pod import IDLE
from tools.labctl import layout, process
from tools.labctl.rest import keystone


class LabInterfaceTest(LabTest):
    def test_plain_busybox_runs_with_the_default_pull_policy(self):
        container = {"name": "main", "image": "busybox", "command": ["sh", "-c", IDLE]}
        self.assertEqual({}, self.pod("pod", containers=[container]).ready().warnings())

    def test_env_and_exec_give_admin_access_and_keep_the_directory(self):
        script = (
            'eval "$(tools/lab env)"; kubectl get nodes -o name; openstack network list -f value'
        )
        listed = subprocess.check_output(["sh", "-ec", script], cwd=layout.CHECKOUT, text=True)
        self.assertLessEqual({"node/n1", "node/n2", "pod-net", "public"}, set(listed.split()))
        for host in layout.HOSTS:
            seen = lab.command("exec", host, "sh", "-c", "hostname; pwd; ip route show default")
            self.assertEqual([host, str(layout.CHECKOUT)], seen.splitlines())

    def test_the_cloud_is_what_its_profile_says(self):
        profile = layout.PROFILE
        self.assertIn(f"Profile {profile.name}:", lab.command("status"))
        pins = (layout.FILES / f"{profile.openstack}-requirements.txt").read_text().split()
        version = re.search(r" version (\S+)", process.log_file("neutron").read_text())[1]
        self.assertIn(f"neutron=={version}", pins)
        schemes = {found["url"].partition(":")[0] for found in keystone.find("endpoint")}
        self.assertEqual({"https" if profile.has_tls else "http"}, schemes)

    def test_status_tells_a_death_from_a_stop(self):
        def status():
            argv = [layout.CHECKOUT / "tools/lab", "status"]
            done = subprocess.run(argv, capture_output=True, text=True)
            (line,) = (line for line in done.stdout.splitlines() if line.startswith("daemon-n2"))
            return done.returncode, line.split()[2]

        self.addCleanup(lab.command, "start", "daemon-n2")
        lab.command("exec", "n2", "kill", "-KILL", str(process.pid("daemon-n2")))
        lab.eventually("the death", lambda: not process.pid("daemon-n2"))
        self.assertEqual((1, "DIED"), status())
        lab.command("stop", "daemon-n2")
        self.assertEqual((1, "stopped"), status())
        lab.command("start", "daemon-n2")
        lab.eventually("a healthy lab", lambda: status() == (0, "running"))
