"""k8s-neutron finds each subcommand by its name, and imports it only when it is called."""

import importlib
import subprocess
import sys
import unittest

from k8s_neutron.cli import gc
from k8s_neutron.cmd import flags
from k8s_neutron.controller import leader_election, signing_key
from k8s_neutron.handlers import app
from k8s_neutron.runtime import process


class EntryPointTest(unittest.TestCase):
    def test_each_subcommand_has_a_module_with_run(self):
        (commands,) = (action for action in flags.parser()._actions if action.dest == "command")
        for name in commands.choices:
            module = importlib.import_module(f"k8s_neutron.cli.{name.replace('-', '_')}")
            self.assertTrue(callable(module.run), name)

    def test_install_cni_loads_no_client_of_the_cloud(self):
        program = (
            "import sys, k8s_neutron.cmd.operator, k8s_neutron.cli.install_cni; print(*sys.modules)"
        )
        loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
        self.assertEqual(set(), {"k8s_neutron.cloud", "openstack"}.intersection(loaded))

    def test_gc_quietens_the_controller_that_it_runs_and_not_itself(self):
        for module in (app, leader_election, process, signing_key):
            self.assertTrue(module.LOG.name.startswith(gc.QUIET_LOGGERS), module.LOG.name)
        self.assertFalse(gc.LOG.name.startswith(gc.QUIET_LOGGERS))
