"""Several requests at once, with their results in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from shardprep.storage.patience import in_thread

Item = TypeVar("Item")
Result = TypeVar("Result")

REQUESTS = 32
_AT_FIRST = 4  # It grows, so that a scan that stops early has not asked for much more.
_MOST_WAITING = 1024


def in_order(
    work: Callable[[Item], Result], items: Iterable[Item], cost: Callable[[Item], int]
) -> Iterator[Result]:
    """As `map`. An item that costs requests is begun early, on a thread; the others are not."""
    waiting: deque[tuple[Item, int, Future[Result] | None]] = deque()
    busy, allowed = 0, _AT_FIRST
    for item in items:
        if not (requests := cost(item)) and not waiting:
            yield work(item)
            continue
        waiting.append((item, requests, in_thread(partial(work, item)) if requests else None))
        busy += requests
        while waiting and (not busy or busy >= allowed or len(waiting) > _MOST_WAITING):
            first, requests, future = waiting.popleft()
            busy, allowed = busy - requests, min(allowed + requests, REQUESTS)
            yield future.result() if future else work(first)
    for item, _, future in waiting:
        yield future.result() if future else work(item)
