"""Downloading ahead from remote shards, so that a bucket's latency does not show.

`plan_requests` joins neighbouring records into ranged requests, a `Downloader` keeps many of those
in flight, and `reader_of` reads members out of their responses.
"""

from __future__ import annotations

import bisect
import ctypes
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

import numpy as np

from shardprep.errors import DamagedDataError, StorageError
from shardprep.read.catalog import LocatedSamples, ShardFile
from shardprep.read.fetch import ShardReader
from shardprep.read.order import Positions
from shardprep.storage import OpenFile
from shardprep.storage.threads import REQUESTS, ThreadPool

Item = TypeVar("Item")

_INDEXES_IN_FLIGHT = 64  # In a large dataset each run needs another index, in two requests.
_BYTES_AHEAD = 128 << 20
_MOST_BATCHES_AHEAD = 4096  # In a mix, most may be local and so ask for nothing.
_WIDEST_GAP = 2048  # The tar's own bytes between two records.
_LARGEST_RANGE = 4 << 20


class Downloader:
    """The threads that download for one loop. Closing it cancels what is in flight."""

    def __init__(self) -> None:
        self._cancelled = threading.Event()
        self._ranges = ThreadPool(REQUESTS)
        # Apart, or the next chunk could not be planned until this one had arrived.
        self._indexes = ThreadPool(_INDEXES_IN_FLIGHT)

    def load_indexes(self, load: Callable[[int], object], shards: list[int]) -> None:
        """Load these shards' indexes in parallel, and wait for them."""
        for future in [self._indexes.submit(load, shard) for shard in shards]:
            with suppress(DamagedDataError):  # Whoever uses that index raises it, or skips.
                future.result()

    def start(self, requests: Iterable[RangeRequest]) -> int:
        """Send the requests that have not been sent, and return their size in bytes."""
        new = [request for request in requests if request.response is None]
        for request in new:
            span = request.start, request.stop
            request.response = self._ranges.submit(request.file.fetch, *span, self._cancelled)
        return sum(request.stop - request.start for request in new)

    def ahead_of(self, items: Iterator[tuple[Item, list[RangeRequest]]]) -> Iterator[Item]:
        """Yield the items, each once the requests of the next 128 MB have been sent."""
        waiting: deque[tuple[Item, int]] = deque()
        ahead = 0
        for item, requests in items:
            waiting.append((item, self.start(requests)))
            ahead += waiting[-1][1]
            while ahead - waiting[0][1] >= _BYTES_AHEAD or len(waiting) > _MOST_BATCHES_AHEAD:
                ahead -= waiting[0][1]
                yield waiting.popleft()[0]
        while waiting:
            yield waiting.popleft()[0]

    def close(self) -> None:
        self._cancelled.set()
        self._ranges.close()
        self._indexes.close()
        # glibc would keep what each of these threads has freed, and more in every epoch.
        with suppress(AttributeError, OSError):
            ctypes.CDLL(None).malloc_trim(0)


class RangeRequest:
    """One request for a range of a remote shard, which holds neighbouring records."""

    def __init__(self, shard: int, file: ShardFile, start: int, stop: int) -> None:
        self.shard, self.start, self.stop = shard, start, stop
        self.file = file
        self.response: Future[bytes | memoryview] | None = None
        self._body: memoryview | None = None

    def read_into(self, offset: int, buffer: memoryview) -> int:
        """Copy from the range, waiting until it has arrived. `offset` counts in the shard."""
        if self._body is None:
            if self.response is None:
                raise StorageError(f"the download of {self.file.label} was stopped.")
            self._body = memoryview(self.response.result())
        data = self._body[offset - self.start : offset - self.start + len(buffer)]
        buffer[: len(data)] = data
        return len(data)


RequestsByRecord = dict[tuple[int, int], RangeRequest]
"""The key is a shard and a record."""


def plan_requests(
    located: LocatedSamples, known: RequestsByRecord
) -> tuple[RequestsByRecord, list[RangeRequest], Positions]:
    """Plan the requests for the remote samples. A record in `known` keeps its request.

    Return the requests by record, the same as a list with each once, and each sample's place in
    that list, which is -1 for a local sample.
    """
    by_record: RequestsByRecord = {}
    requests: dict[RangeRequest, int] = {}
    places = np.full(len(located.within), -1)
    for shard, index, rows in located.groups:
        file = located.catalog.shard_file(shard)
        if not file.folder.remote:
            continue
        records, of_row = np.unique(index.records_of(located.within[rows]), return_inverse=True)
        last, numbers = None, []
        for record, (start, stop) in zip(records.tolist(), index.extents(records), strict=True):
            if (request := known.get((shard, record))) is None:
                if (
                    last
                    and start - last.stop <= _WIDEST_GAP
                    and stop - last.start <= _LARGEST_RANGE
                ):
                    last.stop = stop
                else:
                    last = RangeRequest(shard, file, start, stop)
                request = last
            by_record[shard, record] = request
            numbers.append(requests.setdefault(request, len(requests)))
        places[rows] = np.array(numbers)[of_row]
    return by_record, list(requests), places


def reader_of(requests: Iterable[RangeRequest], fallback: ShardReader) -> ShardReader:
    """Return a reader that takes from these requests what they hold, and the rest as before."""
    by_shard = defaultdict(list)
    for request in sorted(requests, key=_start_of):
        by_shard[request.shard].append(request)
    files = {shard: _DownloadedShard(own, fallback) for shard, own in by_shard.items()}
    if not files:
        return fallback
    return ShardReader(fallback.catalog, lambda shard: files.get(shard) or fallback.open(shard))


class _DownloadedShard(OpenFile):
    """A shard that is read from requests, which are sorted by their starts."""

    def __init__(self, requests: list[RangeRequest], fallback: ShardReader) -> None:
        self._requests = requests
        self._fallback = fallback

    def read_into(self, offset: int, buffer: memoryview) -> int:
        for number in reversed(range(bisect.bisect(self._requests, offset, key=_start_of))):
            if offset + len(buffer) <= self._requests[number].stop:
                return self._requests[number].read_into(offset, buffer)
        return self._fallback.open(self._requests[0].shard).read_into(offset, buffer)


def _start_of(request: RangeRequest) -> int:
    return request.start
