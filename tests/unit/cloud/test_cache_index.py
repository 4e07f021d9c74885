import random
import unittest

from k8s_neutron.cloud.cache import ResourceCache
from k8s_neutron.cloud.cache_index import CacheIndex


class CacheIndexTest(unittest.TestCase):
    def test_after_any_changes_it_finds_what_a_search_through_all_finds(self):
        chance, cache = random.Random(1), ResourceCache()
        index = CacheIndex(cache, lambda word: word)  # A word's keys are its letters.

        def words():
            return tuple("".join(chance.sample("abcde", 2)) for _ in range(chance.randrange(3)))

        for _ in range(300):
            owner = chance.choice("wxyz")
            chance.choice(
                [
                    lambda owner=owner: cache._store(owner, words() or None),
                    lambda owner=owner: cache._revise(owner, lambda old: old[0] + "e"),
                    lambda: cache._resync(lambda: [(o, word) for o in "wxy" for word in words()]),
                ]
            )()
            for key in "abcde":
                self.assertCountEqual([word for word in cache.all() if key in word], index.of(key))
