"""The compiler's output, read as Neutron reads rules, against the definition of NetworkPolicy."""

import os
import unittest
from collections import Counter

from k8s_neutron.policy.limits import Limits
from tests.policies.chance import NAMESPACES
from tests.unit.policy.trial import Trial, assert_follows_changes, output_of

CLUSTERS = int(os.environ.get("K8S_NEUTRON_POLICY_CLUSTERS", 2000))


class CompilerTest(unittest.TestCase):
    def check(self, seed, trial, seen):
        for case, expected, got in trial.verdicts(40):
            seen[trial.cluster.verdict(*case) is None, expected] += 1
            if expected != got:
                self.fail(
                    f"Seed {seed}: {case} should be {expected} under {trial.cluster.policies}"
                )

    def test_random_clusters_match_the_definition(self):
        seen = Counter()
        for seed in range(CLUSTERS):
            self.check(seed, Trial(seed), seen)
        self.assertGreater(min(seen[a, b] for a in (True, False) for b in (True, False)), CLUSTERS)

    def test_after_random_changes_they_match_it_and_a_fresh_compilation(self):
        for seed in range(-CLUSTERS // 8, 0):
            assert_follows_changes(self, seed, Trial(seed))

    def test_past_the_limits_nothing_opens_and_the_order_of_changes_does_not_matter(self):
        refused = cut_short = 0
        for seed in range(CLUSTERS // 16):
            limits = Limits(groups=2 + seed % 4, rules=4 + seed % 17)
            trial = Trial(seed, limits)
            for _ in range(6):
                trial.chance.some(trial.change, 2, 1)
                trial.compiler.settle()
                self.assertEqual(
                    output_of(trial.compiled_afresh()), output_of(trial.compiler), seed
                )
                self.check_limits(trial, limits)
                admission, uids = trial.compiler.admission, trial.compiler.policies
                refused += any(map(admission.refusal_of, uids))
                cut_short += any(map(admission.shortfall_of, uids))
                for case, expected, got in trial.verdicts(20):
                    own = trial.compiler.selected_by.of(case[0].name)
                    is_reported = any(
                        admission.refusal_of(u) or admission.shortfall_of(u) for u in own
                    )
                    self.assertTrue(got == expected or (expected and is_reported), (seed, case))
        self.assertGreater(min(refused, cut_short), CLUSTERS // 100)

    def check_limits(self, trial, limits):
        desired = trial.compiler.desired.security_groups.values()
        for name in NAMESPACES:
            groups = [group for group in desired if group.name.startswith(f"policy-{name}")]
            self.assertLessEqual(len(groups), limits.groups)
            self.assertLessEqual(sum(len(group.rules) for group in groups), limits.rules)
