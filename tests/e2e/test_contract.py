import unittest

from k8s_neutron.cloud import login, project, session
from k8s_neutron.cloud.octavia.client import Octavia
from k8s_neutron.config import loader
from k8s_neutron.config.cloud import CloudSettings
from tests.contract import CloudContract
from tests.e2e import lab
from tools.labctl import openstack


class RealCloudTest(CloudContract, unittest.TestCase):
    """As the controller's own user."""

    @classmethod
    def setUpClass(cls):
        cloud = session.Session(
            login.prepare(CloudSettings.read(loader.load([loader.DEFAULT_FILE])))
        )
        cls.neutron = project.open_neutron(cloud, None)
        cls.octavia = Octavia(cloud, cls.neutron.project_name)

    def test_that_qos_policies_in_use_stay(self):
        self.enterContext(openstack.with_qos_policy())
        super().test_that_qos_policies_in_use_stay()

    def eventually(self, look):
        return lab.eventually("Octavia", look)
