"""New connections all the while, each of which must turn out as expected."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.e2e.prober import ANSWERED, SILENT

_MOST_ROUNDS = 10_000


@contextlib.contextmanager
def watching(test, prober, expected):
    """expected says of each probe whether it is allowed. Yields the rounds so far."""
    ending, rounds = threading.Event(), []

    def watch():
        while not ending.is_set() and len(rounds) < _MOST_ROUNDS:
            rounds.append(
                prober.run(expected, [probe for probe in expected if expected[probe]], 0.05)
            )

    with ThreadPoolExecutor(1) as thread:
        watcher = thread.submit(watch)
        try:
            yield rounds
        finally:
            ending.set()
        watcher.result()
    wanted = {probe: (SILENT, ANSWERED)[is_allowed] for probe, is_allowed in expected.items()}
    wrong = [
        (n, *pair)
        for n, outcomes in enumerate(rounds)
        for pair in outcomes.items()
        if pair[1] != wanted[pair[0]]
    ]
    test.assertEqual([], wrong, f"in {len(rounds)} rounds")
    test.assertGreater(len(rounds), 10)
