import unittest
from concurrent.futures import ThreadPoolExecutor

from hypothesis import given
from hypothesis import strategies as st

from k8s_neutron.runtime.queue import WorkQueue
from tests.fakes.clock import Clock

STEPS = st.tuples(
    st.sampled_from(["add", "add", "poll", "done", "tick"]),
    st.sampled_from("abc"),
    st.integers(0, 3),
)


class WorkQueueTest(unittest.TestCase):
    @given(st.lists(STEPS, min_size=10, max_size=80))
    def test_it_agrees_with_a_plain_list_of_requests(self, steps):
        clock = Clock()
        queue, requests, taken = WorkQueue(clock), [], set()
        for step, key, seconds in steps:
            if step == "add":
                queue.add(key, seconds)
                requests.append((clock.now + seconds, key))
            elif step == "tick":
                clock.now += seconds
            elif step == "done" and key in taken:
                queue.done(key)
                taken.remove(key)
            elif step == "poll":
                due = [
                    request
                    for request in requests
                    if request[0] <= clock.now and request[1] not in taken
                ]
                expected = min(due)[1] if due else None
                self.assertEqual(expected, queue.poll())
                requests = [request for request in requests if request[1] != expected]
                taken.add(expected)
            self.assertEqual(len({key for _, key in requests}), len(queue))

    def test_sleeping_workers_wake_for_delayed_keys_and_for_the_end(self):
        queue = WorkQueue()
        with ThreadPoolExecutor(3) as pool:
            try:
                takers = [pool.submit(queue.take) for _ in range(2)]
                queue.add("later", 0.02)
                queue.add("sooner", 0.01)
                self.assertEqual({"later", "sooner"}, {taker.result(30) for taker in takers})
                last = pool.submit(queue.take)
            finally:
                queue.close()
            self.assertIsNone(last.result(30))
