"""Fetching what will be needed soon, within a budget of requests and bytes.

`ThreadPool.map` suits a caller that takes every result. These classes suit one that asks for
results by key, and may skip some.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

from shardprep.storage.files import read_range
from shardprep.storage.threads import REQUESTS, run_detached

Item = TypeVar("Item")
Result = TypeVar("Result")

Range = tuple[str, int, int]
"""A URL, a start and a stop."""

BUDGET = 64 << 20
_BATCH_ITEMS = 512
_SECONDS_TO_SETTLE = 2
_LARGEST_JOINED = 8 * 2**20
_WIDEST_GAP = 64 * 1024
_LOOK_BACK = 8  # An input's own files, and those of the one before, are this near.


class Fetch(NamedTuple, Generic[Result]):
    """A call that can be made early, and the key by which its result will be asked for."""

    key: Hashable
    size: int
    """About how many bytes its result holds."""
    run: Callable[[], Result]


class Prefetcher(Generic[Result]):
    """Runs expected fetches early. Each result or error is what it would be without threads.

    A fetch that is skipped is left behind, and holds up neither the others nor the exit.
    """

    def __init__(self) -> None:
        self._waiting: OrderedDict[Hashable, Fetch[Result]] = OrderedDict()
        self._started: OrderedDict[Hashable, tuple[int, Future[Result]]] = OrderedDict()

    def expect(self, fetches: Iterable[Fetch[Result]]) -> None:
        """Replace the fetches that were expected. Any of them may later be skipped."""
        self._waiting = OrderedDict((fetch.key, fetch) for fetch in fetches)
        self._started.clear()
        self._start_more()

    def ahead_of(
        self, items: Iterator[Item], fetches_of: Callable[[Item], Iterable[Fetch[Result]]]
    ) -> Iterator[Item]:
        """Yield the same items, each with its fetches expected."""
        while batch := list(islice(items, _BATCH_ITEMS)):
            self.expect(fetch for item in batch for fetch in fetches_of(item))
            yield from batch

    def result(self, key: Hashable, run: Callable[[], Result]) -> Result:
        """Return what was fetched for `key`, or call `run` if it was not expected."""
        future = self.take(key)
        return future.result() if future else run()

    def take(self, key: Hashable) -> Future[Result] | None:
        """Return an expected fetch's future. Those before it are dropped, and more start."""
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
            self._started[key] = size, run_detached(run)
            held += size


class JoinedRanges:
    """Prefetches the ranges that a series of steps needs. Ranges that lie close share a request.

    Steps must be read in order. A range that was not announced costs a request of its own.
    """

    def __init__(
        self,
        steps: Iterable[Sequence[Range]],
        fetch: Callable[[str, int, int], bytes] = read_range,
    ) -> None:
        self._fetch = fetch
        self._requests: list[_JoinedRequest] = []
        self._numbers: dict[tuple[int, Range], int] = {}
        self._held: dict[int, Future[bytes]] = {}
        self._next = 0
        for step, ranges in enumerate(steps):
            for wanted in sorted(ranges):
                self._numbers[step, wanted] = self._plan(step, *wanted)
        self._prefetcher = Prefetcher[bytes]()
        self._prefetcher.expect(
            Fetch(number, each.stop - each.start, partial(fetch, each.url, each.start, each.stop))
            for number, each in enumerate(self._requests)
        )

    def read(self, step: int, wanted: Range) -> bytes:
        requests, number = self._requests, self._numbers.get((step, wanted), -1)
        self._held = {at: each for at, each in self._held.items() if requests[at].last_step >= step}
        # A step reads its ranges in any order, and a later step may share their requests.
        for at in range(self._next, number + 1):
            if requests[at].last_step >= step and (future := self._prefetcher.take(at)):
                self._held[at] = future
        self._next = max(self._next, number + 1)
        if number not in self._held:
            return self._fetch(*wanted)
        start = requests[number].start
        return self._held[number].result()[wanted[1] - start : wanted[2] - start]

    def _plan(self, step: int, url: str, start: int, stop: int) -> int:
        for number in reversed(range(len(self._requests))[-_LOOK_BACK:]):
            near = self._requests[number]
            if near.url != url or max(start - near.stop, near.start - stop) > _WIDEST_GAP:
                continue
            first, last = min(start, near.start), max(stop, near.stop)
            if last - first <= max(_LARGEST_JOINED, near.stop - near.start):
                near.start, near.stop, near.last_step = first, last, step
                return number
        self._requests.append(_JoinedRequest(url, start, stop, step))
        return len(self._requests) - 1


@dataclass
class _JoinedRequest:
    url: str
    start: int
    stop: int
    last_step: int
