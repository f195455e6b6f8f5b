"""The rows of a Parquet file, read in memory that does not grow with its row groups."""

import datetime
import weakref
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from itertools import accumulate
from typing import Any

from shardprep.errors import BadInputError, SourceError
from shardprep.sources.tables.columns import Columns, TableRow, show, show_all
from shardprep.sources.tables.ranges import TableFile

SIGNATURES = (b"PAR1\x00", b"PAR1\x15")
NOT_UTF8 = "a text is not valid UTF-8"

_BATCH_ROWS = 256
_BUFFER_BYTES = 1 << 20


def parquet_rows(stored: TableFile, columns: Columns) -> Iterator[TableRow]:
    """Yield every row with JSON values. A file that lacks a required column is refused."""
    file = ParquetFile(stored)
    if missing := columns.missing_from(file.names):
        raise SourceError(
            f"{stored.name}: there is no column {show_all(missing)}; found {show_all(file.names)}. "
            "Rename the column, or add it."
        )
    for start in range(0, file.count, _BATCH_ROWS):
        for number, row in enumerate(file.read(start, start + _BATCH_ROWS, file.names), start):
            try:
                fields = columns.fields_of(_as_members(row))
            except BadInputError as error:
                yield TableRow(number, number + 1, {}, str(error))
            else:
                yield TableRow(number, number + 1, fields, columns.check(fields))


class ParquetFile:
    """Reads ranges of rows in any order, but going back starts a row group again.

    Damage is a `SourceError`, and so is the lack of pyarrow.
    """

    def __init__(self, stored: TableFile) -> None:
        self._name = stored.name
        try:
            import pyarrow.parquet
        except ImportError:
            raise SourceError(
                f"{stored.name} is a Parquet file, which needs pyarrow. "
                "Install it with: pip install pyarrow"
            ) from None
        stored.check()
        file = stored.open()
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

    def read(self, start: int, stop: int, columns: Sequence[str]) -> list[dict[str, Any] | str]:
        """Read some columns of a range of rows. For an unreadable row, give the reason."""
        rows: list[dict[str, Any] | str] = []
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
                f"{self._name}: its Parquet data is damaged or cut short "
                f"({' '.join(str(error).split())}). Download or export it again."
            ) from None


def _as_dicts(batch: Any) -> list[dict[str, Any] | str]:
    try:
        return list(batch.to_pylist())
    except (ValueError, OverflowError) as error:  # Python lacks some of Arrow's dates and times.
        if len(batch) > 1:
            return [row for at in range(len(batch)) for row in _as_dicts(batch.slice(at, 1))]
        is_text = isinstance(error, UnicodeDecodeError)
        return [NOT_UTF8 if is_text else f"a value cannot be read: {error}"]


def _as_members(row: dict[str, Any] | str) -> dict[str, Any]:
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
