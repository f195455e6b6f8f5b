"""A manifest as a source: a table whose rows name their files."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from shardprep.errors import BadInputError, SourceError
from shardprep.interface import Survey
from shardprep.sources.archives import is_archive, list_whole_archive
from shardprep.sources.folders import is_folder
from shardprep.sources.model import PLACE, Blob, Row, Source, withheld_suffix
from shardprep.sources.stamps import explain_fault
from shardprep.sources.tables import TableRow, place_word, read_rows
from shardprep.sources.trees import ArchiveTree, FolderTree, Tree
from shardprep.storage import base_name, is_url, redact
from shardprep.storage.files import changed
from shardprep.storage.threads import in_order
from shardprep.storage.urls import is_web

_ROWS_SEARCHED_FOR_COLUMNS = 1000


@dataclass
class ManifestSource(Source):
    """Gives each row of the table, with a blob for each media column, and the rest as values."""

    _reread: Iterator[TableRow] = field(default=iter(()), init=False)
    _last_reread: TableRow | None = field(default=None, init=False)

    def rows(self, survey: Survey) -> Iterator[Row]:
        tree, media = self._tree(), self.schema.media

        def requests(row: TableRow) -> int:
            urls = ("://" in str(row.fields.get(column)) for column in media)
            return not row.problem and (tree.remote or any(urls))

        try:
            place = f"{base_name(self.path)} {place_word(self.path)}"
            examine = functools.partial(self._examine, place, tree)
            yield from in_order(examine, self._table_rows(), requests)
        except OSError as error:
            raise explain_fault(self.path, error) from error

    def columns_among(self, names: Sequence[str]) -> list[str]:
        """Return those of these columns in which any of the first rows has a value."""
        first = list(itertools.islice(self._table_rows(names), _ROWS_SEARCHED_FOR_COLUMNS))
        return [name for name in names if any(name in row.fields for row in first)]

    def withheld_url(self, row: int, column: int) -> str:
        """Read the row again. Rows that are asked for in order cost one pass together."""
        found = self._last_reread
        if found is None or found.number != row:
            if found is None or row < found.number:
                self._reread = self._table_rows()
            found = self._last_reread = next((r for r in self._reread if r.number == row), None)
        if found is None or not is_url(url := str(found.fields.get(self.schema.media[column]))):
            raise changed(self.path)
        return url

    def _table_rows(self, optional: Sequence[str] = ()) -> Iterator[TableRow]:
        schema = self.schema
        return read_rows(
            self.path,
            required=schema.media,
            optional=["id", *optional],
            numeric=schema.numeric,
            nested=schema.nested,
            free=schema.free,
            encoding=self.options.encoding,
            limits=self.options.limits,
        )

    def _tree(self) -> Tree:
        root, kind = self.root, self.schema.files
        folder = not is_web(root) and is_folder(root)
        if not folder and is_archive(base_name(root)):
            return ArchiveTree(root, list_whole_archive(root, kind, self.options.limits), kind)
        if not folder and not is_web(root):  # A web server has no folders to ask for.
            raise SourceError(
                f"--data-root {redact(root)} is not a folder or an archive.\nCheck the path."
            )
        return FolderTree(root, kind)

    def _examine(self, place: str, tree: Tree, row: TableRow) -> Row:
        where, values = f"{place} {row.line}", row.fields
        row_id = str(row.number)
        number: int | None = row.number
        blobs, measure = [], None
        cells = [values.get(name) for name in self.schema.media]  # A column may serve twice.
        try:
            if "id" in values:
                row_id, number = _as_text("id", values.pop("id")), None
            if row.problem:
                raise BadInputError(row.problem)
            for column, name in enumerate(self.schema.media):
                path = _as_text(name, cells[column])
                values.pop(name, None)
                blob, measured = tree.find(path)
                # The plan is part of the dataset, so a login or a query stays in the manifest.
                if is_url(path) and redact(path) != path:
                    stamp = blob.stamp._replace(path=redact(path) + withheld_suffix(row.number))
                    blob = Blob(stamp, withheld=(row.number, column))
                blobs.append(blob)
                measure = measure or measured
        except BadInputError as error:
            return Row(row_id, where, problem=str(error), number=number)
        values.pop(PLACE, None)
        return Row(row_id, where, tuple(blobs), values, None, None, number, measure)


def _as_text(column: str, value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)  # pandas writes whole numbers so once a column has a gap.
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise BadInputError(f"{column} must be a string or a whole number, not {value!r:.60}")
    return str(value)
