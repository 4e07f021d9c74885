"""Wrong flags are refused before anything is read or created."""

import shlex
import unittest

from k8s_neutron.cli import doctor
from k8s_neutron.cli.doctor.connectivity import access
from k8s_neutron.cli.doctor.connectivity.request import ConnectivityRequest
from k8s_neutron.cmd import flags
from k8s_neutron.config import loader
from k8s_neutron.runtime.outcome import BadSetting, UsageError
from tests.unit import samples


def parse(line):
    return flags.parser().parse_args(["doctor", *shlex.split(line)])


class RequestTest(unittest.TestCase):
    def test_flags_are_read(self):
        line = "--connectivity --node b --node a --node b --image r.example:5000/x/busybox:1.37 "
        line += "--outside 192.0.2.1:80 --outside [2001:DB8:0::1]:443 --timeout 60 --keep"
        outside = [("192.0.2.1", 80), ("2001:db8::1", 443)]
        self.assertEqual(
            ConnectivityRequest("r.example:5000/x/busybox:1.37", ["b", "a"], outside, 60, True),
            ConnectivityRequest.read(parse(line)),
        )

    def test_wrong_flags_name_their_fix(self):
        targets = "example.org:80", "192.0.2.1", "192.0.2.1:0", "192.0.2.1:65536", "2001:db8::1"
        near = "127.0.0.1:80", "169.254.0.9:80", "[::ffff:169.254.0.9]:80", "[fe80::1%eth0]:80"
        for line, words in (
            *((f"--outside {text}", "no address with a TCP port") for text in targets),
            *((f"--outside {text}", "not beyond a router") for text in near),
            ("--outside '192.0.2.1:80; true'", "no address with a TCP port"),
            ("--image 'a b'", "no image"),
            ("--image ''", "no image"),
            ("--timeout 0", "from 30 to 3600"),
            ("cloud", "takes no SCOPE"),
            (" ".join(f"--node n{n}" for n in range(9)), "at most 8"),
            (" ".join(f"--outside 192.0.2.{n}:80" for n in range(5)), "at most 4"),
        ):
            with self.subTest(line), self.assertRaisesRegex(UsageError, words):
                ConnectivityRequest.read(parse(f"--connectivity {line}"))

    def test_its_flags_are_not_ignored_without_it(self):
        for line in ("--keep", "--node n1", "--kubeconfig a", "--timeout 0"):
            with self.subTest(line), self.assertRaisesRegex(UsageError, "needs --connectivity"):
                doctor.run(None, parse(line))

    def test_a_missing_kubeconfig_names_the_flag(self):
        folder = samples.folder(self)
        samples.environment(self, HOME=str(folder))
        for path, words in ((None, "no kubeconfig was found"), (folder / "absent", ".*absent")):
            with self.assertRaisesRegex(BadSetting, f"^--kubeconfig: {words}"):
                access.open_kube(loader.load([]), path)
