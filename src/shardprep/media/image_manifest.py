"""Manifests whose rows each name an image."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from shardprep.errors import BadInputError, SourceError
from shardprep.interface import Input
from shardprep.media.archives import is_archive
from shardprep.media.files import changed, explain_fault
from shardprep.media.image_sources import ImageSource, is_folder, whole_archive
from shardprep.media.limits import Limits
from shardprep.media.remote.prefetcher import in_order
from shardprep.media.search import PLACE, Found, Search
from shardprep.media.tables import read_rows
from shardprep.media.tables.columns import Row
from shardprep.media.trees import ArchiveTree, FolderTree, Tree
from shardprep.storage import base_name, is_url, redact
from shardprep.storage.urls import is_web


@contextmanager
def naming_the_file(item: Input) -> Iterator[None]:
    """Start a rejection's reason with the file's path, unless its source does so already."""
    try:
        yield
    except BadInputError as error:
        path = item.files[0].path
        raise BadInputError(
            str(error) if item.source.startswith(path) else f"{path}: {error}"
        ) from None


def scan_image_manifest(
    source: ImageSource,
    search: Search,
    encoding: str | None,
    limits: Limits,
    weight: int,
    **columns: Sequence[str],
) -> Iterator[Found]:
    """An input for each row. Its payload is the row, less `image_path` and `id`.

    `columns` are further kinds of column, as `read_rows` takes them.
    """
    tree = _tree(source.root, search)
    remote = isinstance(tree, FolderTree) and is_url(source.root)

    def requests(row: Row) -> int:
        return not row.problem and (remote or "://" in str(row.fields.get("image_path")))

    rows = read_rows(
        source.path,
        required=["image_path"],
        optional=["id"],
        encoding=encoding,
        limits=limits,
        **columns,
    )
    examine = functools.partial(_examine, base_name(source.path), tree, weight)
    try:
        yield from in_order(examine, rows, requests)
    except OSError as error:
        raise explain_fault(source.path, error) from error


def _tree(root: str, search: Search) -> Tree:
    folder = not is_web(root) and is_folder(root)
    if not folder and is_archive(base_name(root)):
        return ArchiveTree(root, whole_archive(root, search), search)
    if not folder and not is_web(root):  # A web server has no folders to ask for.
        raise SourceError(
            f"--data-root {redact(root)} is not a folder or an archive.\nCheck the path."
        )
    return FolderTree(root, search)


def _examine(manifest: str, tree: Tree, weight: int, row: Row) -> Found:
    source = f"{manifest} line {row.line}"
    input_id = str(row.number)
    number: int | None = row.number
    try:
        if "id" in row.fields:
            input_id, number = _as_text("id", row.fields.pop("id")), None
        if row.problem:
            raise BadInputError(row.problem)
        path = _as_text("image_path", row.fields.pop("image_path"))
        stamp, place, measure = tree.find(path)
    except BadInputError as error:
        return Found(Input(input_id, source, problem=str(error), row=number))
    if is_url(path) and redact(path) != path:
        stamp, place = (
            stamp._replace(path=f"{redact(path)} (row {row.number})"),
            {"row": row.number},
        )
    payload = {**row.fields, PLACE: place} if place else row.fields
    return Found(Input(input_id, source, weight, (stamp,), payload, row=number), measure)


class WithheldUrls:
    """The plan is part of the dataset, so a URL with a login or a query stays in its manifest."""

    def __init__(self, manifest: str, encoding: str | None, limits: Limits) -> None:
        self._manifest = manifest
        self._encoding = encoding
        self._limits = limits
        self._rows: Iterator[Row] = iter(())
        self._last: int | None = None

    def of_row(self, number: int) -> str:
        """Rows that are asked for in order cost one pass together."""
        if self._last is None or number <= self._last:
            self._rows = read_rows(
                self._manifest,
                required=["image_path"],
                encoding=self._encoding,
                limits=self._limits,
            )
        self._last = number
        row = next((row for row in self._rows if row.number == number), None)
        if row is None or not is_url(url := str(row.fields.get("image_path"))):
            raise changed(self._manifest)
        return url


def _as_text(column: str, value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)  # pandas writes whole numbers so once a column has a gap.
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise BadInputError(f"{column} must be a string or a whole number, not {value!r:.60}")
    return str(value)
