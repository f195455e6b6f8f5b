"""Working ahead on threads. Reads, checksums and NumPy release the GIL, so they run in parallel."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def prefetched(
    work: Callable[[Item], Result], items: Iterator[Item], threads: int, ahead: int
) -> Generator[Result, None, None]:
    """`map(work, items)`, in order. A failure is raised in its turn; closing ends the threads."""
    pool = ThreadPoolExecutor(threads, thread_name_prefix="shardprep")
    try:
        pending = deque(pool.submit(work, item) for item in itertools.islice(items, ahead))
        for item in items:
            pending.append(pool.submit(work, item))
            yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
