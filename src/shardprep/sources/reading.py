"""A worker's side of a source: each planned input as a row again, with its bytes in reach."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any

from shardprep.errors import BadInputError
from shardprep.interface import FileStamp, Input, Record, Rejection, Survey, Tally
from shardprep.sources.blobs import BlobReader
from shardprep.sources.cells import Cell, CellTable
from shardprep.sources.detect import recognize
from shardprep.sources.model import Blob, Row, Source
from shardprep.sources.sidecars import parse_sidecar
from shardprep.sources.stamps import explain_fault, stamp_listed_file
from shardprep.sources.tables import TableFile
from shardprep.storage import base_name, join_path
from shardprep.storage.files import changed


class OpenRow:
    """A row as a recipe's `encode` gets it. A file is not read until it is asked for."""

    def __init__(
        self, row: Row, reader: BlobReader, contents: Sequence[bytes | None] | None = None
    ) -> None:
        self.id, self.where, self.blobs = row.id, row.where, row.blobs
        self.values: dict[str, Any] = row.values or {}
        self.unplanned = contents is not None
        """Whether the scan only counted it. Its values are then the table's, not the plan's."""
        self._contents = contents
        self._sidecars, self._encoding = row.sidecars, row.encoding
        self._reader = reader

    def read(self, number: int = 0) -> bytes:
        """Return the content of one of its blobs."""
        if self._contents and (content := self._contents[number]) is not None:
            return content
        return self._reader.read(self.blobs[number])

    def is_embedded(self, number: int = 0) -> bool:
        """Return whether one of its blobs lies in the table itself, and so has no path to open."""
        return self._contents is not None and self._contents[number] is not None

    def sidecars(self) -> dict[str, Any] | None:
        """Return what lies beside its file under the same name, by extension."""
        if self._sidecars is None:
            return None
        reader = self._reader
        return {
            kind: parse_sidecar(
                kind,
                reader.read(blob, any_kind=True),
                reader.limits,
                self._encoding,
                as_released=reader.as_released,
            )
            for kind, blob in self._sidecars.items()
        }

    def naming_the_file(self) -> AbstractContextManager[None]:
        return naming_the_file(self.where, self.blobs[0])


@contextmanager
def naming_the_file(where: str, blob: Blob) -> Iterator[None]:
    """Start a rejection's reason with a blob's path, unless its row's place does so already."""
    try:
        yield
    except BadInputError as error:
        path = blob.stamp.path
        raise BadInputError(str(error) if where.startswith(path) else f"{path}: {error}") from None


class RowReader:
    """Opens a source's inputs. It is quickest when they come in their planned order."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._blobs = BlobReader(source, lambda *cell: self._recognized.withheld_url(*cell))
        self._table: tuple[FileStamp, CellTable] | None = None

    @cached_property
    def _recognized(self) -> Source:
        return recognize(self._source, Survey())

    def prefetch(self, inputs: Sequence[Input]) -> None:
        rows = (Row.of(item) for item in inputs if not item.problem)
        planned = (row for row in rows if row.position is None)
        self._blobs.prefetch([*row.blobs, *(row.sidecars or {}).values()] for row in planned)
        if self._table:
            self._stored(self._table[0]).check()

    def open(self, item: Input) -> OpenRow:
        """Return an input's row, or reject it if a cell holds several files."""
        row, *more = self.open_each(item)
        if more:
            raise BadInputError(f"it holds {1 + len(more)} files in one cell, and one is expected")
        return row

    def open_each(self, item: Input) -> list[OpenRow]:
        """Return an input's row, or one for each file if its only media cell holds several."""
        row = Row.of(item)
        if row.position is None:
            return [OpenRow(row, self._blobs)]
        values, columns = self.cells(row)
        if len(columns) == 1 and len(columns[0]) > 1:
            each = enumerate(columns[0])
            return [self._loaded(row._replace(id=f"{row.id}#{at}"), values, [c]) for at, c in each]
        if any(len(cells) > 1 for cells in columns):
            raise BadInputError("it holds several files in one cell, and one is expected")
        return [self._loaded(row, values, [cells[0] for cells in columns])]

    def cells(self, row: Row) -> tuple[dict[str, Any], list[list[Cell]]]:
        """Read the values and the files of a row that the scan only counted."""
        assert row.position is not None
        stamp = row.blobs[0].stamp
        try:
            if not self._table or self._table[0] != stamp:
                if not (table := CellTable.open(self._source, self._stored(stamp))):
                    raise changed(self._stored(stamp).name)
                self._table = stamp, table
            return self._table[1].read(row.position)
        except OSError as error:
            raise explain_fault(self._stored(stamp).name, error) from error

    def _stored(self, stamp: FileStamp) -> TableFile:
        source = self._source
        if source.kind == "manifest":  # Its URL may have a query, which the plan does not keep.
            return TableFile(base_name(source.path), stamp._replace(path=source.path))
        return TableFile(stamp.path, stamp._replace(path=join_path(source.home, stamp.path)))

    def _loaded(self, row: Row, values: dict[str, Any], cells: list[Cell]) -> OpenRow:
        table, source = row.blobs[0].stamp, self._source
        folder = "" if source.options.data_root else os.path.dirname(table.path)
        blobs = [
            Blob(stamp_listed_file(source.root, join_path(folder, str(path))))
            if data is None
            else Blob(table._replace(path=base_name(path) if path else table.path, size=len(data)))
            for data, path in cells
        ]
        loaded = row._replace(blobs=tuple(blobs), values=values)
        return OpenRow(loaded, self._blobs, [cell.data for cell in cells])


class RowEncoder(RowReader):
    """An `Encoder` that fetches a shard's blobs ahead, and gives `encode` one row at a time."""

    def __init__(
        self, source: Source, encode: Callable[[OpenRow], Iterable[Record | Rejection | Tally]]
    ) -> None:
        super().__init__(source)
        self._encode = encode

    def __call__(self, item: Input) -> Iterable[Record | Rejection | Tally]:
        rows = self.open_each(item)
        if len(rows) == 1:
            return self._encode(rows[0])
        # All of an input's samples or none, or an append that retries it would repeat their ids.
        return [result for row in rows for result in self._encode(row)]
