"""Keeping many requests in flight, so that a bucket's latency does not show."""

import ctypes
import functools
import operator
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

from shardprep.errors import DamagedDataError
from shardprep.read.pieces import Piece
from shardprep.read.prefetch import Crew

Item = TypeVar("Item")

_REQUESTS_IN_FLIGHT = 32
_INDEXES_IN_FLIGHT = 64  # In a large dataset each run needs another index, in two requests.
_BYTES_AHEAD = 128 << 20
_MOST_BATCHES_AHEAD = 4096  # In a mix, most may be local and so ask for nothing.


class Downloads:
    def __init__(self) -> None:
        self._cancelled = threading.Event()

    def open(self) -> None:
        """Start the threads."""
        self._pieces = Crew(Piece.download, _REQUESTS_IN_FLIGHT)
        # Apart, or the next stretch could not be planned until this one had arrived.
        self._indexes: Crew[Callable[[], object]] = Crew(operator.call, _INDEXES_IN_FLIGHT)

    def load_indexes(self, load: Callable[[int], object], shards: list[int]) -> None:
        for box in [self._indexes.submit(functools.partial(load, shard)) for shard in shards]:
            with suppress(DamagedDataError):  # Whoever uses that index raises it, or skips.
                self._indexes.result(box)

    def start(self, pieces: Iterable[Piece]) -> int:
        """Ask for those that nobody has yet, and return their size."""
        new = [piece for piece in pieces if piece.cancelled is None]
        for piece in new:
            piece.cancelled = self._cancelled
            self._pieces.submit(piece)
        return sum(piece.stop - piece.start for piece in new)

    def ahead_of(self, items: Iterator[tuple[Item, list[Piece]]]) -> Iterator[Item]:
        """The items, each once the pieces of the next 128 MB have been asked for."""
        waiting: deque[tuple[Item, int]] = deque()
        ahead = 0
        for item, pieces in items:
            waiting.append((item, self.start(pieces)))
            ahead += waiting[-1][1]
            while ahead - waiting[0][1] >= _BYTES_AHEAD or len(waiting) > _MOST_BATCHES_AHEAD:
                ahead -= waiting[0][1]
                yield waiting.popleft()[0]
        while waiting:
            yield waiting.popleft()[0]

    def close(self) -> None:
        self._cancelled.set()
        self._pieces.stop()
        self._indexes.stop()
        # glibc would keep what each of these threads has freed, and more in every epoch.
        with suppress(AttributeError, OSError):
            ctypes.CDLL(None).malloc_trim(0)
