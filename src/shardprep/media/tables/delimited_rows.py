"""Rows from the lines below the header of a CSV or TSV file."""

import json
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from shardprep.errors import BadInputError, SourceError
from shardprep.media.tables.cells import split_cells, split_literally
from shardprep.media.tables.columns import Columns, Row, show_all
from shardprep.media.tables.decoding import decoding_problem
from shardprep.media.tables.header import Header
from shardprep.media.tables.lines import Numbered
from shardprep.media.tables.numeric import decimal_mark_of

_ROWS_SEARCHED_FOR_DECIMAL_MARKS = 1000


class _Cells(NamedTuple):
    line: int
    cells: list[str]
    problem: str | None


def delimited_rows(
    path: str | Path, lines: Iterator[Numbered], header: Header, columns: Columns
) -> Iterator[Row]:
    """The rows of `lines`, which start below `header`."""
    rows = _split_rows(path, lines, header, columns)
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
        for name in columns.nested:
            if fields.get(name, "").startswith(("{", "[")):
                with suppress(ValueError, RecursionError):
                    fields[name] = json.loads(fields[name], parse_constant=lambda _: None)
        yield Row(number, line, fields, columns.check(fields))


def _name_unnamed(index: int, header: Header) -> str:
    name = f"column {index + 1}"
    while name in header.names:
        name += "_"
    return name


def _split_rows(
    path: str | Path, lines: Iterator[Numbered], header: Header, columns: Columns
) -> Iterator[_Cells]:
    width = len(header.names)
    last_named = max(index for index, name in enumerate(header.names) if name)
    key_name = header.written[header.key]
    ahead: deque[Numbered] = deque()
    while numbered := ahead.popleft() if ahead else next(lines, None):
        line, text = numbered
        try:
            cells = _split_row(text, ahead, lines, header)
        except BadInputError as error:
            yield _Cells(line, [], decoding_problem(text) or str(error))
            continue
        # Spreadsheets save a blank line as bare delimiters, and pasted text ends in a code fence.
        if not any(cells) or text == "```":
            continue
        if key_name in cells and _repeats_header(f"{path} line {line}", cells, header, columns):
            continue
        problem = decoding_problem("".join(cells))
        if last_named < len(cells) <= width:
            cells += [""] * (width - len(cells))
        else:
            problem = problem or _wrong_count(len(cells), width)
        yield _Cells(line, cells, problem)


def _repeats_header(place: str, cells: list[str], header: Header, columns: Columns) -> bool:
    """Joined files have a header each. Past one that differs, every value would be misfiled."""
    names = list(map(columns.name_for, cells))
    if names == header.names:
        return True
    if names.index(columns.required[0]) == header.key or set(names) >= set(header.names):
        raise SourceError(
            f"{place}: a second header ({show_all(cells)}) differs from the one on line "
            f"{header.line}. Give both tables the same columns in the same order."
        )
    return False


def _split_row(
    text: str, ahead: deque[Numbered], lines: Iterator[Numbered], header: Header
) -> list[str]:
    """One row's cells. Lines that it looks at but does not use are left in `ahead`."""
    if '"' not in text:
        return split_cells(text, header.delimiter)
    width = len(header.names)
    drawn: list[Numbered] = []

    def following() -> Iterator[str]:
        while numbered := ahead.popleft() if ahead else next(lines, None):
            drawn.append(numbered)
            yield numbered[1]

    try:
        cells = split_cells(text, header.delimiter, following(), 2 * width)
        if drawn and _swallows_rows(text, [text for _, text in drawn], cells, header):
            raise BadInputError(f"a quote is not closed until line {drawn[-1][0]}; close it here")
    except BadInputError:
        ahead.extendleft(reversed(drawn))
        if header.delimiter != "\t":
            raise
        return split_literally(text, "\t")
    if len(cells) != width and not drawn and header.delimiter == "\t":
        return split_literally(text, "\t")
    return cells


def _swallows_rows(first: str, rest: list[str], cells: list[str], header: Header) -> bool:
    """Whether a cell of several lines is really two stray quotes with whole rows between them."""
    if len(cells) != len(header.names) or (header.delimiter == "\t" and header.fits(first)):
        return any(map(header.fits, rest))
    # The last line of a true row holds its key when the long cell comes before that column.
    ends_with_key = "\n" in "".join(cells[: header.key]) and not header.names_a_file(first)
    return any(map(header.names_a_file, rest[:-1] if ends_with_key else rest))


def _wrong_count(count: int, width: int) -> str:
    cure = "quote any cell that holds the delimiter" if count > width else "add the missing ones"
    return f"{count} cell{'s' * (count != 1)} where the header has {width}; {cure}"
