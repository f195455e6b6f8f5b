"""Manifests whose rows each name an image."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from shardprep.errors import BadInputError, SourceError
from shardprep.interface import Input
from shardprep.media.files import explain_fault, stamp_listed_file
from shardprep.media.tables import read_rows


def images_root(source: str, data_root: str | None) -> str:
    """The folder that relative paths start from."""
    if os.path.isdir(source):
        return source
    return data_root or os.path.dirname(source) or "."


def scan_image_manifest(
    manifest: str,
    data_root: str | None,
    encoding: str | None,
    weight: int,
    optional: Sequence[str] = (),
    numeric: Sequence[str] = (),
) -> Iterator[Input]:
    """An input for each row. Its payload is the row, less `image_path` and `id`."""
    if data_root is not None and not os.path.isdir(data_root):
        raise SourceError(f"--data-root {data_root} is not a folder.\nCheck the path.")
    root = images_root(manifest, data_root)
    rows = read_rows(
        manifest,
        required=["image_path"],
        optional=["id", *optional],
        numeric=numeric,
        encoding=encoding,
    )
    try:
        for row in rows:
            source = f"{os.path.basename(manifest)} line {row.line}"
            try:
                if row.problem:
                    raise BadInputError(row.problem)
                input_id = _as_text("id", row.fields.pop("id", row.number))
                stamp = stamp_listed_file(
                    root, _as_text("image_path", row.fields.pop("image_path"))
                )
                yield Input(input_id, source, weight, (stamp,), row.fields)
            except BadInputError as error:
                yield Input(str(row.number), source, problem=str(error))
    except OSError as error:
        raise explain_fault(manifest, error) from error


def _as_text(column: str, value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)  # pandas writes whole numbers so once a column has a gap.
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise BadInputError(f"{column} must be a string or a whole number, not {value!r:.60}")
    return str(value)
