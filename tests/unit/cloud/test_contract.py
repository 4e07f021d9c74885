import unittest

from tests.contract import CloudContract
from tests.unit.handlers.network_policy.world import PolicyWorld


class CloudInMemoryTest(CloudContract, unittest.TestCase):
    def setUp(self):
        self.world = PolicyWorld()
        self.world.cloud.page = 3
        self.neutron, self.octavia = self.world.cloud.client, self.world.octavia.client

    def eventually(self, look):
        for _ in range(10):
            self.world.clock.now += 1
            if found := look():
                return found
        self.fail("It does not happen.")
