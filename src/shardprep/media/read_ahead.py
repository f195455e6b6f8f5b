"""Fetching the ranges that a shard's inputs need, ahead of the encoder and within a budget."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from shardprep.media.in_flight import REQUESTS
from shardprep.storage import read_source
from shardprep.storage.patience import in_thread

Range = tuple[str, int, int]
"""A URL, a start and a stop."""

BUDGET = 64 * 2**20
_LARGEST_JOINED = 8 * 2**20
_WIDEST_GAP = 64 * 1024
_LOOK_BACK = 8  # An input's own files, and those of the one before, are this near.


@dataclass
class _Request:
    url: str
    start: int
    stop: int
    last_step: int


class ReadAhead:
    """Each step has some ranges, and steps are read in order. Near ranges share a request."""

    def __init__(self, steps: Iterable[Sequence[Range]]) -> None:
        self._requests: list[_Request] = []
        self._numbers: dict[tuple[int, Range], int] = {}
        self._sent: dict[int, Future[bytes]] = {}
        self._next = 0
        for step, ranges in enumerate(steps):
            for wanted in sorted(ranges):
                self._numbers[step, wanted] = self._plan(step, *wanted)

    def read(self, step: int, wanted: Range) -> bytes:
        number = self._numbers.get((step, wanted), -1)
        self.advance(step, number)
        if number not in self._sent:
            return read_source(*wanted)
        start = self._requests[number].start
        return self._sent[number].result()[wanted[1] - start : wanted[2] - start]

    def advance(self, step: int, needed: int = -1) -> None:
        """Drop what earlier steps needed, and send what the budget allows."""
        requests = self._requests
        self._sent = {at: each for at, each in self._sent.items() if requests[at].last_step >= step}
        held = sum(requests[at].stop - requests[at].start for at in self._sent)
        while self._next < len(requests):
            request = requests[self._next]
            if request.last_step >= step:
                held += request.stop - request.start
                if self._next > needed and (held > BUDGET or len(self._sent) >= REQUESTS):
                    return
                fetch = partial(read_source, request.url, request.start, request.stop)
                self._sent[self._next] = in_thread(fetch)
            self._next += 1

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
