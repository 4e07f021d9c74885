import unittest

from k8s_neutron.runtime.memo import Memo


class MemoTest(unittest.TestCase):
    def test_a_result_stays_while_its_own_key_has_equal_arguments(self):
        memo = Memo(sorted)
        first = memo.call("a", [2, 1])
        self.assertEqual([3], memo.call("b", [3]))
        self.assertIs(first, memo.call("a", [2, 1]))
        self.assertEqual([2, 1], memo.call("a", [2, 1], reverse=True))
        self.assertEqual([4], memo.call("a", [4], reverse=True))

    def test_a_failure_is_not_remembered_and_a_result_can_be_forgotten(self):
        memo = Memo(sorted)
        first = memo.call("a", [1])
        for _ in range(2):
            self.assertRaises(TypeError, memo.call, "a", None)
        memo.forget("a")
        self.assertIsNot(first, memo.call("a", [1]))
