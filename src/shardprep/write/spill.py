"""Temporary files for what the driver would otherwise hold in memory for every input."""

import os
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardprep.errors import StorageError
from shardprep.storage import OpenFile

_ROWS_AS_TUPLES = 1024  # Which take several times the memory of an array's rows.
_ROWS_IN_MEMORY = 1 << 16
_BUCKETS = 256


class Spill(OpenFile):
    """An append-only temporary file. It has no name, so it cannot outlive the process."""

    def __init__(self) -> None:
        self.size = 0
        try:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        except OSError as error:
            raise _explain(error) from error
        weakref.finalize(self, self._file.close)

    def add(self, data: bytes) -> None:
        rest = memoryview(data)
        try:
            while rest:
                written = os.pwrite(self._file.fileno(), rest, self.size)
                self.size, rest = self.size + written, rest[written:]
        except OSError as error:
            raise _explain(error) from error

    def read_into(self, offset: int, buffer: memoryview) -> int:
        return os.preadv(self._file.fileno(), (buffer,), offset)


def _explain(error: OSError) -> StorageError:
    return StorageError(
        f"the list of inputs cannot be kept in the temporary folder: {error.strerror or error}.\n"
        "Make room there, or point TMPDIR at another folder."
    )


class HashLog:
    """Rows that begin with a 16-byte hash, kept on disk and read back sorted in small batches.

    After the hash a row has 8-byte numbers with these `names`. Equal hashes keep their order.
    """

    def __init__(self, *names: str) -> None:
        self._dtype = np.dtype([("key", "S16"), *((name, "<i8") for name in names)])
        self._waiting: list[tuple[Any, ...]] = []
        self._packed: list[NDArray[Any]] = []
        self._rows_packed = 0
        self._spill = Spill()
        self._bucket_starts: list[NDArray[np.int64]] = []

    def add(self, *row: bytes | int) -> None:
        self._waiting.append(row)
        if len(self._waiting) == _ROWS_AS_TUPLES:
            self._pack()

    def extend(self, *columns: NDArray[Any]) -> None:
        """Add many rows, given as an array of hashes and one for each name."""
        rows = np.empty(len(columns[0]), self._dtype)
        for name, column in zip(self._dtype.names or (), columns, strict=True):
            rows[name] = column
        self._pack(rows)

    def _pack(self, *further: NDArray[Any]) -> None:
        arrays = [np.array(self._waiting, self._dtype), *further]
        self._packed += filter(len, arrays)
        self._waiting = []
        self._rows_packed += sum(map(len, arrays))
        if self._rows_packed >= _ROWS_IN_MEMORY:
            self._flush()

    def batches(self) -> Iterator[NDArray[Any]]:
        """Yield the rows in sorted batches. All rows with one hash are in the same batch."""
        self._flush()
        step = -(-_BUCKETS // len(self._bucket_starts))
        for first in range(0, _BUCKETS, step):
            spans = (starts[[first, min(first + step, _BUCKETS)]] for starts in self._bucket_starts)
            data = b"".join(self._spill.read(start, stop - start) for start, stop in spans)
            rows = np.frombuffer(data, self._dtype)
            yield rows[np.argsort(rows["key"], kind="stable")]

    def _flush(self) -> None:
        rows = np.concatenate([*self._packed, np.array(self._waiting, self._dtype)])
        self._packed, self._waiting, self._rows_packed = [], [], 0
        buckets = rows.view(np.uint8)[:: self._dtype.itemsize]
        before = np.cumsum([0, *np.bincount(buckets, minlength=_BUCKETS)])
        self._bucket_starts.append(self._spill.size + before * self._dtype.itemsize)
        self._spill.add(rows[np.argsort(buckets, kind="stable")].tobytes())
