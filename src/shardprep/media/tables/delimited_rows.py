"""Rows from the lines below the header of a CSV or TSV file."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from shardprep.errors import BadInputError, SourceError
from shardprep.interface.limits import Limits
from shardprep.media.tables.columns import Columns, Row, show_all
from shardprep.media.tables.header import Header
from shardprep.media.tables.json_depth import check_depth
from shardprep.media.tables.lines import Numbered
from shardprep.media.tables.numeric import decimal_mark_of
from shardprep.media.tables.row_splitting import Cells, split_rows

_ROWS_SEARCHED_FOR_DECIMAL_MARKS = 1000


def delimited_rows(
    path: str | Path, lines: Iterator[Numbered], header: Header, columns: Columns, limits: Limits
) -> Iterator[Row]:
    """The rows of `lines`, which start below `header`."""
    rows = _without_headers(path, split_rows(lines, header, limits), header, columns)
    head = list(islice(rows, _ROWS_SEARCHED_FOR_DECIMAL_MARKS))
    for index, name in enumerate(header.names):
        if name in columns.decimal_marks:
            column = (row.cells[index] for row in head if not row.problem)
            columns.decimal_marks[name] = decimal_mark_of(column)
    names = [name or _name_unnamed(index, header) for index, name in enumerate(header.names)]
    dropped_if_empty = [name for name in names if name not in header.names or name in columns.free]
    for number, (line, cells, problem) in enumerate(chain(head, rows)):
        if problem:
            yield Row(number, line, {}, problem)
            continue
        fields = dict(zip(names, cells, strict=True))
        for name in dropped_if_empty:
            if not fields[name]:
                del fields[name]
        problem = _parse_nested(fields, columns, limits)
        yield Row(number, line, fields, problem or columns.check(fields))


def _name_unnamed(index: int, header: Header) -> str:
    name = f"column {index + 1}"
    while name in header.names:
        name += "_"
    return name


def _parse_nested(fields: dict[str, Any], columns: Columns, limits: Limits) -> str | None:
    for name in columns.nested:
        if fields.get(name, "").startswith(("{", "[")):
            try:
                check_depth(fields[name], limits)
            except BadInputError as error:
                return f"{name}: {error}"
            with suppress(ValueError):
                fields[name] = json.loads(fields[name], parse_constant=lambda _: None)
    return None


def _without_headers(
    path: str | Path, rows: Iterator[Cells], header: Header, columns: Columns
) -> Iterator[Cells]:
    key_name = header.written[header.key]
    for row in rows:
        if not (key_name in row.cells and _repeats_header(path, row, header, columns)):
            yield row


def _repeats_header(path: str | Path, row: Cells, header: Header, columns: Columns) -> bool:
    """Joined files have a header each. Past one that differs, every value would be misfiled."""
    names = list(map(columns.name_for, row.cells))
    if names == header.names:
        return True
    if names.index(columns.required[0]) == header.key or set(names) >= set(header.names):
        raise SourceError(
            f"{path} line {row.line}: a second header ({show_all(row.cells)}) differs from the "
            f"one on line {header.line}. Give both tables the same columns in the same order."
        )
    return False
