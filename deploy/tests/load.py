"""A steady flow of `ledger` jobs."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

# Jobs take half a second, so this is a little more than one worker's 16 slots can do.
JOBS_PER_SECOND = 40
MAX_JOBS = 20_000


@contextmanager
def load(submit: Callable[[str], str]) -> Iterator[list[str]]:
    """Calls `submit` with one new key after another, and gathers the ids it gives."""
    accepted: list[str] = []
    stop = Event()

    def flow() -> None:
        for number in range(MAX_JOBS):
            if stop.wait(1 / JOBS_PER_SECOND):
                return
            accepted.append(submit(f"load-{number}"))

    with ThreadPoolExecutor(1) as pool:
        flowing = pool.submit(flow)
        try:
            yield accepted
        finally:
            stop.set()
            flowing.result()
