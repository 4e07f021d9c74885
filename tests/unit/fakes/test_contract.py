"""Both fake clouds must behave as tests/contract.py says that the real one does."""

import threading
import unittest

from k8s_neutron.cloud import login, project
from k8s_neutron.cloud.octavia.client import Octavia
from k8s_neutron.cloud.session import Session
from k8s_neutron.config.cloud import CloudSettings
from tests.contract import CloudContract
from tests.unit import samples
from tests.unit.harness import Harness
from tools.labctl.scale.cloud.server import CloudServer


class HarnessCloudTest(CloudContract, unittest.TestCase):
    def setUp(self):
        self.harness = Harness(services=True, policies=True)
        self.harness.cloud.page = 3
        self.harness.cloud.has_revisions = True
        self.neutron, self.octavia = self.harness.cloud.client, self.harness.octavia.client

    def eventually(self, look):
        for _ in range(10):
            self.harness.clock.now += 1
            if found := look():
                return found
        self.fail("It does not happen.")


class ScaleCloudTest(CloudContract, unittest.TestCase):
    """The scale benchmark's cloud, over HTTP."""

    # The benchmark has no nested node and no bandwidth limit, so its cloud lacks these resources.
    test_trunks = None
    test_that_qos_policies_in_use_stay = None

    def setUp(self):
        samples.environment(self)
        server = self.enterContext(CloudServer(("127.0.0.1", 0)))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self.addCleanup(server.shutdown)

        auth = {"auth_type": "v3password", "auth_url": f"{server.url}/v3", "project_name": "scale"}
        auth |= {"username": "controller", "password": "unchecked"}
        session = Session(login.prepare(CloudSettings(auth=auth)))
        self.neutron = project.open_neutron(session, None)
        self.octavia = Octavia(session, self.neutron.project_name)

    def eventually(self, look):
        """Every change in this cloud is instant, so the first look has to succeed."""
        found = look()
        self.assertTrue(found)
        return found
