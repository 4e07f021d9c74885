from tests.e2e.case import LabTest
from tools.labctl import chaos
from tools.labctl.chaos.faults import OURS


class ChaosTest(LabTest):
    def test_a_short_run_leaves_no_flaw(self):
        """What Neutron and Octavia make of their own crashes can take minutes to mend."""
        report = chaos.run(seed=1, count=6, targets=[*OURS, "apiserver", "keystone", "northd"])
        self.assertEqual([], report.flaws, report)
        self.assertGreater(report.figures["allowed connections"], 50)
