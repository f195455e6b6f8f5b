"""Ranges of a Parquet file's rows, in memory that does not grow with its row groups."""

import weakref
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

from shardprep.errors import SourceError
from shardprep.interface import FileStamp
from shardprep.media.tables.compression import open_bytes
from shardprep.media.tables.text_file import reopen_table

_BATCH_ROWS = 256
_BUFFER_BYTES = 1 << 20


def is_parquet(path: str) -> bool:
    with open_bytes(path) as file:
        return file.read(5) in (b"PAR1\x00", b"PAR1\x15")


class ParquetRows:
    """Any order of ranges gives the same rows. Going back starts the row group again."""

    def __init__(self, stamp: FileStamp) -> None:
        self._path = stamp.path
        try:
            import pyarrow.parquet
        except ImportError:
            raise SourceError(
                f"{stamp.path} is a Parquet file, which needs pyarrow. "
                "Install it with: pip install pyarrow"
            ) from None
        file = reopen_table(stamp)
        weakref.finalize(self, file.close)
        with self._blaming_the_file():
            self._file = pyarrow.parquet.ParquetFile(
                file, buffer_size=_BUFFER_BYTES, pre_buffer=False
            )
            self.names: list[str] = self._file.schema_arrow.names
        groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
        self._group_starts = [0, *accumulate(group.num_rows for group in groups)]
        self.count: int = self._group_starts[-1]
        self._batches: Iterator[Any] = iter(())
        self._batch: Any = ()
        self._batch_start = 0
        self._reading: tuple[int, Sequence[str]] | None = None

    def read(self, start: int, stop: int, columns: Sequence[str]) -> list[dict[str, Any] | None]:
        """The rows, with None for one whose strings are not UTF-8."""
        rows: list[dict[str, Any] | None] = []
        with self._blaming_the_file():
            while (at := start + len(rows)) < min(stop, self.count):
                self._move_to(at, columns)
                rows += _as_dicts(self._batch.slice(at - self._batch_start, stop - at))
        return rows

    def _move_to(self, row: int, columns: Sequence[str]) -> None:
        group = bisect_right(self._group_starts, row) - 1
        if self._reading != (group, columns) or row < self._batch_start:
            self._batches = self._file.iter_batches(
                _BATCH_ROWS, row_groups=[group], columns=list(columns), use_threads=False
            )
            self._batch, self._batch_start = (), self._group_starts[group]
            self._reading = group, columns
        while row >= self._batch_start + len(self._batch):
            self._batch_start += len(self._batch)
            self._batch = next(self._batches, None)
            if self._batch is None:
                raise OSError(f"row {row + 1} is missing")

    @contextmanager
    def _blaming_the_file(self) -> Iterator[None]:
        import pyarrow

        try:
            yield
        except (pyarrow.ArrowException, OSError) as error:
            self._reading = None
            # Arrow reports damaged pages as an OSError too, but without a number.
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            raise SourceError(
                f"{self._path}: its Parquet data is damaged or cut short "
                f"({' '.join(str(error).split())}). Download or export it again."
            ) from None


def _as_dicts(batch: Any) -> list[dict[str, Any] | None]:
    try:
        return list(batch.to_pylist())
    except UnicodeDecodeError:
        if len(batch) == 1:
            return [None]
        return [row for at in range(len(batch)) for row in _as_dicts(batch.slice(at, 1))]
