"""Joining the ranges that a shard's inputs need into few requests."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from shardprep.media.remote.prefetcher import Fetch, Prefetcher
from shardprep.storage import read_source

Range = tuple[str, int, int]
"""A URL, a start and a stop."""

_LARGEST_JOINED = 8 * 2**20
_WIDEST_GAP = 64 * 1024
_LOOK_BACK = 8  # An input's own files, and those of the one before, are this near.


@dataclass
class _Request:
    url: str
    start: int
    stop: int
    last_step: int


class JoinedRanges:
    """Each step has some ranges, and steps are read in order. Near ranges share a request."""

    def __init__(
        self,
        steps: Iterable[Sequence[Range]],
        fetch: Callable[[str, int, int], bytes] = read_source,
    ) -> None:
        self._fetch = fetch
        self._requests: list[_Request] = []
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
        self._requests.append(_Request(url, start, stop, step))
        return len(self._requests) - 1
