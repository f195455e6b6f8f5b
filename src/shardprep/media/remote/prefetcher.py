"""Several requests at once, within one budget, with their results in order."""

from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, wait
from functools import partial
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

from shardprep.storage.patience import in_thread

Item = TypeVar("Item")
Result = TypeVar("Result")

REQUESTS = 32
BUDGET = 64 << 20
_AT_FIRST = 4  # It grows, so that a scan that stops early has not asked for much more.
_MOST_WAITING = 1024
_BATCH_ITEMS = 512
_SECONDS_TO_SETTLE = 2


class Fetch(NamedTuple, Generic[Result]):
    key: Hashable
    size: int
    """About how many bytes its result holds."""
    run: Callable[[], Result]


class Prefetcher(Generic[Result]):
    """A fetch's result or error is what it would be without threads, and comes in its turn."""

    def __init__(self) -> None:
        self._waiting: OrderedDict[Hashable, Fetch[Result]] = OrderedDict()
        self._started: OrderedDict[Hashable, tuple[int, Future[Result]]] = OrderedDict()

    def expect(self, fetches: Iterable[Fetch[Result]]) -> None:
        """Replaces those that were expected. Any of them may later be skipped."""
        self._waiting = OrderedDict((fetch.key, fetch) for fetch in fetches)
        self._started.clear()
        self._start_more()

    def ahead_of(
        self, items: Iterator[Item], fetches_of: Callable[[Item], Iterable[Fetch[Result]]]
    ) -> Iterator[Item]:
        """The same items, each with its fetches expected."""
        while batch := list(islice(items, _BATCH_ITEMS)):
            self.expect(fetch for item in batch for fetch in fetches_of(item))
            yield from batch

    def result(self, key: Hashable, run: Callable[[], Result]) -> Result:
        """What was fetched for `key`. `run` is for one that was not expected."""
        future = self.take(key)
        return future.result() if future else run()

    def take(self, key: Hashable) -> Future[Result] | None:
        """An expected fetch. Those before it are dropped, and more are started."""
        if key in self._waiting:
            self._started.clear()
            while next(iter(self._waiting)) != key:
                self._waiting.popitem(last=False)
            self._start_more()
        if key not in self._started:
            return None
        while (oldest := self._started.popitem(last=False))[0] != key:
            pass
        self._start_more()
        return oldest[1][1]

    def close(self) -> None:
        # A thread that is in the MP3 decoder has stderr silenced, and an error may be due there.
        wait([future for _, future in self._started.values()], _SECONDS_TO_SETTLE)
        self.expect(())

    def _start_more(self) -> None:
        held = sum(size for size, _ in self._started.values())
        while self._waiting and len(self._started) < REQUESTS and held < BUDGET:
            key, size, run = self._waiting.popitem(last=False)[1]
            self._started[key] = size, in_thread(run)
            held += size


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
