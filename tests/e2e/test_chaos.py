from tests.e2e.case import LabTest
from tools.labctl import chaos
from tools.labctl.chaos.faults import OURS


class ChaosTest(LabTest):
    def test_a_short_run_leaves_no_problem(self):
        """Without the APIs: OpenStack and Kubernetes can take minutes to get over their faults."""
        report = chaos.run(seed=1, count=6, targets=[*OURS, "northd", "kubelet-n2"])
        self.assertEqual([], report.problems, report)
        self.assertGreater(report.figures["allowed connections"], 50)
