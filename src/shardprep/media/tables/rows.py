"""Telling a table's format from its content."""

from collections.abc import Iterator, Sequence
from itertools import chain, dropwhile, islice
from pathlib import Path

from shardprep.errors import SourceError
from shardprep.interface.limits import USUAL, Limits
from shardprep.media.tables.columns import Columns, Row, show_all
from shardprep.media.tables.delimited_rows import delimited_rows
from shardprep.media.tables.header import find_header, no_header_error
from shardprep.media.tables.json_array import JsonArray
from shardprep.media.tables.json_layout import array_start, json_texts, opens_json, opens_object
from shardprep.media.tables.json_rows import json_rows
from shardprep.media.tables.lines import Numbered, numbered_lines, text_chunks
from shardprep.storage.urls import hiding_secrets

_LINES_SEARCHED_FOR_HEADER = 100


def read_rows(
    path: str | Path,
    *,
    required: Sequence[str],
    optional: Sequence[str] = (),
    numeric: Sequence[str] = (),
    nested: Sequence[str] = (),
    free: Sequence[str] = (),
    encoding: str | None = None,
    limits: Limits = USUAL,
) -> Iterator[Row]:
    """The rows of a JSONL, JSON array, CSV or TSV file, compressed or not, streamed.

    The columns named here are matched whatever their case and word breaks, and are absent from
    `fields` when empty or null. `numeric` ones become finite floats. Other columns keep their
    names and values, except that NaN and Infinity become None, so `fields` is always valid JSON.
    In CSV and TSV, a `nested` column's cell is parsed if it is a JSON object or array. In JSON,
    an empty string is a value of a `nested` or `free` column.

    A fault in one row is that row's `problem`. A fault in the whole file, such as having no rows
    or no required column, raises `SourceError` at the first step. Three can come later: damaged
    compression, a broken array, and a second header that differs from the first.
    """
    columns = Columns(required, optional, numeric, nested, free)
    with hiding_secrets(path):
        rows = _rows_by_format(path, text_chunks(path, encoding), columns, limits)
        if (first := next(rows, None)) is None:
            raise SourceError(
                f"{path} has no rows. Add one for each input, with {show_all(columns.required)}."
            )
        yield first
        yield from rows


def _rows_by_format(
    path: str | Path, chunks: Iterator[str], columns: Columns, limits: Limits
) -> Iterator[Row]:
    start = next(chunks, "")
    if (opening := array_start(start)) is not None:
        elements = iter(JsonArray(path, start, opening, chunks, limits))
        return json_rows(path, elements, columns, limits)
    numbered = numbered_lines(path, chain([start], chunks), limits)
    lines: Iterator[Numbered] = dropwhile(lambda line: not line[1].strip(), numbered)
    head = list(islice(lines, _LINES_SEARCHED_FOR_HEADER))
    if not head:
        raise SourceError(
            f"{path} is empty. Add a row for each input, with {show_all(columns.required)}."
        )
    lines = chain(head, lines)
    texts = [text for _, text in head if text.strip()]
    if not opens_json(texts):
        if header := find_header(path, head, columns):
            below = dropwhile(lambda line: line[0] <= header.last_line, lines)
            return delimited_rows(path, below, header, columns, limits)
        if not any(map(opens_object, texts)):
            raise no_header_error(path, head, columns)
    return json_rows(path, json_texts(path, texts, lines), columns, limits)
