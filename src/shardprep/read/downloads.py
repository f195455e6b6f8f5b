"""Keeping many requests in flight, so that a bucket's latency does not show."""

from __future__ import annotations

import bisect
import ctypes
import functools
import operator
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

import numpy as np

from shardprep.errors import DamagedDataError, StorageError
from shardprep.read.catalog import LocatedSamples, ShardFile
from shardprep.read.fetch import ShardReader
from shardprep.read.order import Positions
from shardprep.read.prefetch import Crew
from shardprep.storage import OpenFile

Item = TypeVar("Item")

_REQUESTS_IN_FLIGHT = 32
_INDEXES_IN_FLIGHT = 64  # In a large dataset each run needs another index, in two requests.
_BYTES_AHEAD = 128 << 20
_MOST_BATCHES_AHEAD = 4096  # In a mix, most may be local and so ask for nothing.


class Downloader:
    def __init__(self) -> None:
        self._cancelled = threading.Event()

    def open(self) -> None:
        """Start the threads."""
        self._pieces = Crew(RangeRequest.download, _REQUESTS_IN_FLIGHT)
        # Apart, or the next chunk could not be planned until this one had arrived.
        self._indexes: Crew[Callable[[], object]] = Crew(operator.call, _INDEXES_IN_FLIGHT)

    def load_indexes(self, load: Callable[[int], object], shards: list[int]) -> None:
        for box in [self._indexes.submit(functools.partial(load, shard)) for shard in shards]:
            with suppress(DamagedDataError):  # Whoever uses that index raises it, or skips.
                self._indexes.result(box)

    def start(self, pieces: Iterable[RangeRequest]) -> int:
        """Ask for those that nobody has yet, and return their size."""
        new = [piece for piece in pieces if piece.cancelled is None]
        for piece in new:
            piece.cancelled = self._cancelled
            self._pieces.submit(piece)
        return sum(piece.stop - piece.start for piece in new)

    def ahead_of(self, items: Iterator[tuple[Item, list[RangeRequest]]]) -> Iterator[Item]:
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


_WIDEST_GAP = 2048  # The tar's own bytes between two records.
_LARGEST_PIECE = 4 << 20
_SECONDS_BETWEEN_LOOKS = 0.05


class RangeRequest:
    def __init__(self, shard: int, file: ShardFile, start: int, stop: int) -> None:
        self.shard, self.start, self.stop = shard, start, stop
        self.cancelled: threading.Event | None = None
        """Set to the download's own signal once that has been asked for."""
        self._file = file
        self._done = threading.Event()
        self._outcome: memoryview | BaseException | None = None

    def download(self) -> None:
        try:
            self._outcome = memoryview(self._file.fetch(self.start, self.stop, self.cancelled))
        except BaseException as error:
            self._outcome = error
        self._done.set()

    def read_into(self, offset: int, buffer: memoryview) -> int:
        while self._outcome is None:
            if self.cancelled is None or self.cancelled.is_set():
                raise StorageError(f"the download of {self._file.label} was stopped.")
            self._done.wait(_SECONDS_BETWEEN_LOOKS)
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        data = self._outcome[offset - self.start : offset - self.start + len(buffer)]
        buffer[: len(data)] = data
        return len(data)


RequestsByRecord = dict[tuple[int, int], RangeRequest]
"""By shard and record."""


def plan_requests(
    located: LocatedSamples, known: RequestsByRecord
) -> tuple[RequestsByRecord, list[RangeRequest], Positions]:
    """Each remote record's piece, each once in a list, and each sample's place in that (or -1).

    A record that `known` holds keeps its piece.
    """
    holders: RequestsByRecord = {}
    pieces: dict[RangeRequest, int] = {}
    places = np.full(len(located.within), -1)
    for shard, index, rows in located.groups:
        file = located.catalog.shard_file(shard)
        if not file.folder.remote:
            continue
        records, of_row = np.unique(index.records_of(located.within[rows]), return_inverse=True)
        last, numbers = None, []
        for record, (start, stop) in zip(records.tolist(), index.extents(records), strict=True):
            if (piece := known.get((shard, record))) is None:
                if (
                    last
                    and start - last.stop <= _WIDEST_GAP
                    and stop - last.start <= _LARGEST_PIECE
                ):
                    last.stop = stop
                else:
                    last = RangeRequest(shard, file, start, stop)
                piece = last
            holders[shard, record] = piece
            numbers.append(pieces.setdefault(piece, len(pieces)))
        places[rows] = np.array(numbers)[of_row]
    return holders, list(pieces), places


def reader_of(pieces: Iterable[RangeRequest], otherwise: ShardReader) -> ShardReader:
    """Reads from these pieces what they hold."""
    by_shard = defaultdict(list)
    for piece in sorted(pieces, key=_start_of):
        by_shard[piece.shard].append(piece)
    files = {shard: _InPieces(own, otherwise) for shard, own in by_shard.items()}
    if not files:
        return otherwise
    return ShardReader(otherwise.catalog, lambda shard: files.get(shard) or otherwise.open(shard))


class _InPieces(OpenFile):
    def __init__(self, pieces: list[RangeRequest], otherwise: ShardReader) -> None:
        self._pieces = pieces
        self._otherwise = otherwise

    def read_into(self, offset: int, buffer: memoryview) -> int:
        for number in reversed(range(bisect.bisect(self._pieces, offset, key=_start_of))):
            if offset + len(buffer) <= self._pieces[number].stop:
                return self._pieces[number].read_into(offset, buffer)
        return self._otherwise.open(self._pieces[0].shard).read_into(offset, buffer)


def _start_of(piece: RangeRequest) -> int:
    return piece.start
