"""A job that is repeated in the background for as long as a block lasts."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor


@contextlib.contextmanager
def repeating(job: Callable[[], object], pause: float) -> Iterator[None]:
    """What the job raises comes out at the block's end."""
    ending = threading.Event()

    def repeat() -> None:
        while not ending.wait(pause):
            job()

    with ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(repeat)
        try:
            yield
        finally:
            ending.set()
        outcome.result()
