import random
import unittest

from k8s_neutron.policy.relation import Relation


class RelationTest(unittest.TestCase):
    def test_it_agrees_with_a_set_of_pairs_while_it_grows_and_shrinks(self):
        for repeats in (False, True):
            dice, relation, pairs = random.Random(1), Relation(repeats=repeats), set()
            for most in (3, 12, 1, 0):  # Each side passes the size from which it is a set.
                for left in dice.sample(range(150), 150):
                    before = {right for other, right in pairs if other == left}
                    now = set(dice.sample(range(12), dice.randint(0, most)))
                    pairs ^= {(left, right) for right in before ^ now}
                    self.assertEqual(before ^ now, relation.put(left, now))
                    self.assertEqual(now, relation.of(left))
                    found = {(each, right) for right in range(12) for each in relation.to(right)}
                    self.assertEqual(pairs, found)
                self.assertEqual({left for left, _ in pairs}, relation.lefts())
                self.assertEqual({right for _, right in pairs}, relation.rights())
