"""Manifests whose rows each name an image."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from shardprep.errors import BadInputError, OptionError, SourceError
from shardprep.interface import Input
from shardprep.media.files import explain_fault, stamp_listed_file
from shardprep.media.tables import read_rows


def images_root(source: str, data_root: str | None) -> str:
    """The folder that relative paths start from."""
    if os.path.isdir(source):
        return source
    return data_root or os.path.dirname(source) or "."


def is_folder_source(
    source: str, data_root: str | None, encoding: str | None, is_input: Callable[[str], bool]
) -> bool:
    """Whether a source is a folder rather than a manifest. What is neither is refused."""
    if os.path.isfile(source) and is_input(source):
        raise SourceError(f"{source} is one input.\nGive a folder of them, or a manifest.")
    if os.path.isdir(source) and (data_root or encoding):
        raise OptionError(
            f"--data-root and --encoding are for a manifest, and {source} is a folder."
        )
    return os.path.isdir(source)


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
    manifest: str,
    data_root: str | None,
    encoding: str | None,
    weight: int,
    **columns: Sequence[str],
) -> Iterator[Input]:
    """An input for each row. Its payload is the row, less `image_path` and `id`.

    `columns` are further kinds of column, as `read_rows` takes them.
    """
    if data_root is not None and not os.path.isdir(data_root):
        raise SourceError(f"--data-root {data_root} is not a folder.\nCheck the path.")
    root = images_root(manifest, data_root)
    rows = read_rows(
        manifest, required=["image_path"], optional=["id"], encoding=encoding, **columns
    )
    try:
        for row in rows:
            source = f"{os.path.basename(manifest)} line {row.line}"
            try:
                if row.problem:
                    raise BadInputError(row.problem)
                number = None if "id" in row.fields else row.number
                input_id = _as_text("id", row.fields.pop("id", row.number))
                stamp = stamp_listed_file(
                    root, _as_text("image_path", row.fields.pop("image_path"))
                )
                yield Input(input_id, source, weight, (stamp,), row.fields, row=number)
            except BadInputError as error:
                yield Input(str(row.number), source, problem=str(error), row=row.number)
    except OSError as error:
        raise explain_fault(manifest, error) from error


def _as_text(column: str, value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)  # pandas writes whole numbers so once a column has a gap.
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise BadInputError(f"{column} must be a string or a whole number, not {value!r:.60}")
    return str(value)
