"""Pieces: ranges of remote shards that hold neighbouring records, each fetched in one request."""

import bisect
import threading
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from shardprep.errors import StorageError
from shardprep.read.fetch import ShardReader
from shardprep.read.located import Located
from shardprep.read.permutation import Positions
from shardprep.read.shard_file import ShardFile
from shardprep.storage import OpenFile

_WIDEST_GAP = 2048  # The tar's own bytes between two records.
_LARGEST_PIECE = 4 << 20
_SECONDS_BETWEEN_LOOKS = 0.05


class Piece:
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


Holders = dict[tuple[int, int], Piece]
"""By shard and record."""


def cut_pieces(located: Located, known: Holders) -> tuple[Holders, list[Piece], Positions]:
    """Each remote record's piece, each once in a list, and each sample's place in that (or -1).

    A record that `known` holds keeps its piece.
    """
    holders: Holders = {}
    pieces: dict[Piece, int] = {}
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
                    last = Piece(shard, file, start, stop)
                piece = last
            holders[shard, record] = piece
            numbers.append(pieces.setdefault(piece, len(pieces)))
        places[rows] = np.array(numbers)[of_row]
    return holders, list(pieces), places


def reader_of(pieces: Iterable[Piece], otherwise: ShardReader) -> ShardReader:
    """Reads from these pieces what they hold."""
    by_shard = defaultdict(list)
    for piece in sorted(pieces, key=_start_of):
        by_shard[piece.shard].append(piece)
    files = {shard: _InPieces(own, otherwise) for shard, own in by_shard.items()}
    if not files:
        return otherwise
    return ShardReader(otherwise.catalog, lambda shard: files.get(shard) or otherwise.open(shard))


class _InPieces(OpenFile):
    def __init__(self, pieces: list[Piece], otherwise: ShardReader) -> None:
        self._pieces = pieces
        self._otherwise = otherwise

    def read_into(self, offset: int, buffer: memoryview) -> int:
        for number in reversed(range(bisect.bisect(self._pieces, offset, key=_start_of))):
            if offset + len(buffer) <= self._pieces[number].stop:
                return self._pieces[number].read_into(offset, buffer)
        return self._otherwise.open(self._pieces[0].shard).read_into(offset, buffer)


def _start_of(piece: Piece) -> int:
    return piece.start
