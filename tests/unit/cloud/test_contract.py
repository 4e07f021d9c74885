import unittest

from tests.contract import CloudContract
from tests.unit.harness import Harness


class CloudInMemoryTest(CloudContract, unittest.TestCase):
    def setUp(self):
        self.harness = Harness(services=True, policies=True)
        self.harness.cloud.page = 3
        self.neutron, self.octavia = self.harness.cloud.client, self.harness.octavia.client

    def eventually(self, look):
        for _ in range(10):
            self.harness.clock.now += 1
            if found := look():
                return found
        self.fail("It does not happen.")
