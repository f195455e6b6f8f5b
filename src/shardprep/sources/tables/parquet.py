"""The rows of a Parquet file, read in memory that does not grow with its row groups."""

import datetime
import weakref
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from itertools import accumulate
from typing import Any

from xxhash import xxh3_64_hexdigest

from shardprep.errors import BadInputError, SourceError
from shardprep.sources.tables.columns import Columns, TableRow, show, show_all
from shardprep.sources.tables.ranges import TableFile
from shardprep.storage import is_url
from shardprep.storage.files import RangedFile

SIGNATURES = (b"PAR1\x00", b"PAR1\x15")
NOT_UTF8 = "a text is not valid UTF-8"

_BATCH_ROWS = 256
_BUFFER_BYTES = 1 << 20
_DIGESTED_BYTES = 1 << 16


def columnar_rows(file: "ColumnarFile", columns: Columns) -> Iterator[TableRow]:
    """Yield every row with JSON values. A file that lacks a required column is refused."""
    if missing := columns.missing_from(file.names):
        raise SourceError(
            f"{file.name}: there is no column {show_all(missing)}; found {show_all(file.names)}. "
            "Rename the column, or add it."
        )
    for start in range(0, file.count, _BATCH_ROWS):
        for number, row in enumerate(file.read(start, start + _BATCH_ROWS, file.names), start):
            try:
                fields = columns.fields_of(as_members(row))
            except BadInputError as error:
                yield TableRow(number, number + 1, {}, str(error))
            else:
                yield TableRow(number, number + 1, fields, columns.check(fields))


class ColumnarFile(ABC):
    """Reads ranges of rows in any order, but going back starts a row group again.

    Damage is a `SourceError`.
    """

    format: str

    def __init__(self, stored: TableFile) -> None:
        self.name, self._stored = stored.name, stored
        stored.check()
        with self._blaming_the_file():
            file = self._open_bytes()
            weakref.finalize(self, file.close)
            self.schema, counts = self._open(file)
        self.names: list[str] = self.schema.names
        self.group_starts = [0, *accumulate(counts)]
        self.count: int = self.group_starts[-1]
        self._batches: Iterator[Any] = iter(())
        self._batch: Any = ()
        self._batch_start = 0
        self._reading: tuple[int, Sequence[str]] | None = None

    @abstractmethod
    def _open(self, file: Any) -> tuple[Any, list[int]]:
        """Return the Arrow schema, and the count of rows in each group."""

    @abstractmethod
    def _local_file(self, path: str) -> Any: ...

    @abstractmethod
    def _group_batches(self, group: int, columns: Sequence[str], rows: int) -> Iterator[Any]: ...

    @abstractmethod
    def group_bytes(self, group: int) -> int:
        """Return about how many bytes a group's values have."""

    @abstractmethod
    def _tail_bytes(self) -> int:
        """Return how many bytes at the file's end describe it."""

    def _open_bytes(self) -> Any:
        stored = self._stored
        if stored.member:
            return stored.open()
        if not is_url(stored.stamp.path):
            return self._local_file(stored.stamp.path)
        # Arrow knows which ranges it needs, so reading ahead would only fetch what others do.
        return RangedFile(stored.read, stored.size, stored.name, reads_ahead=False)

    def group_end(self, row: int) -> int:
        return self.group_starts[bisect_right(self.group_starts, row)]

    def digest(self) -> str:
        """Return a hash that tells this file from others, whatever its name, from its end alone."""
        size = self._stored.size
        tail = self._stored.read(max(size - self._tail_bytes() - _DIGESTED_BYTES, 0), size)
        return f"{size}-{xxh3_64_hexdigest(tail)}"

    def read(
        self, start: int, stop: int, columns: Sequence[str], batch_rows: int = _BATCH_ROWS
    ) -> list[dict[str, Any] | str]:
        """Read some columns of a range of rows. For an unreadable row, give the reason."""
        rows: list[dict[str, Any] | str] = []
        with self._blaming_the_file():
            while (at := start + len(rows)) < min(stop, self.count):
                self._move_to(at, columns, batch_rows)
                rows += _as_dicts(self._batch.slice(at - self._batch_start, stop - at))
        return rows

    def _move_to(self, row: int, columns: Sequence[str], batch_rows: int) -> None:
        group = bisect_right(self.group_starts, row) - 1
        if self._reading != (group, columns) or row < self._batch_start:
            self._batches = self._group_batches(group, columns, batch_rows)
            self._batch, self._batch_start = (), self.group_starts[group]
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
                f"{self.name}: its {self.format} data is damaged or cut short "
                f"({' '.join(str(error).split())}). Download or export it again."
            ) from None


class ParquetFile(ColumnarFile):
    format = "Parquet"

    def _open(self, file: Any) -> tuple[Any, list[int]]:
        import pyarrow.parquet

        self._file = pyarrow.parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
        return self._file.schema_arrow, [group.num_rows for group in groups]

    def _local_file(self, path: str) -> Any:
        return self._stored.open()

    def _group_batches(self, group: int, columns: Sequence[str], rows: int) -> Iterator[Any]:
        batches: Iterator[Any] = self._file.iter_batches(
            rows, row_groups=[group], columns=list(columns), use_threads=False
        )
        return batches

    def group_bytes(self, group: int) -> int:
        return int(self._file.metadata.row_group(group).total_byte_size)

    def _tail_bytes(self) -> int:
        return int(self._file.metadata.serialized_size)


def _as_dicts(batch: Any) -> list[dict[str, Any] | str]:
    try:
        return list(batch.to_pylist())
    except (ValueError, OverflowError) as error:  # Python lacks some of Arrow's dates and times.
        if len(batch) > 1:
            return [row for at in range(len(batch)) for row in _as_dicts(batch.slice(at, 1))]
        is_text = isinstance(error, UnicodeDecodeError)
        return [NOT_UTF8 if is_text else f"a value cannot be read: {error}"]


def as_members(row: dict[str, Any] | str) -> dict[str, Any]:
    if isinstance(row, str):
        raise BadInputError(row)
    members = {}
    for name, value in row.items():
        try:
            members[name] = _as_json(value)
        except UnicodeDecodeError:
            raise BadInputError(
                f"{show(name)} holds bytes that are not UTF-8 text; leave that column out"
            ) from None
    return members


def _as_json(value: Any) -> Any:
    """Give dates and times as ISO 8601, durations as seconds, and maps as lists of pairs."""
    match value:
        case None | str() | int() | float():
            return value
        case bytes():  # Some writers store strings as plain binary.
            return value.decode()
        case list() | tuple():
            return list(map(_as_json, value))
        case dict():
            return {key: _as_json(item) for key, item in value.items()}
        case Decimal():
            return int(value) if value == int(value) else float(value)
        case datetime.date() | datetime.time():
            return value.isoformat()
        case datetime.timedelta():
            return value.total_seconds()
    return str(value)
