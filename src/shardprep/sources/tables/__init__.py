"""Tables as people write them: CSV, TSV, JSONL, JSON arrays and Parquet.

This module tells a table's format, always from its content and never from its name. There are two
ways in. `read_rows` streams a table whose columns are known by name, such as a manifest.
`open_table` looks at the start of a table that may be too large for one reader, and whose rows may
have no names; `spans` then shares it out among workers.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, dropwhile, islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from shardprep.errors import BadInputError, SourceError
from shardprep.interface.limits import USUAL, Limits
from shardprep.sources.tables.arrow import columnar_class, open_columnar
from shardprep.sources.tables.columns import Columns, TableRow, show_all
from shardprep.sources.tables.delimited import CsvAsTsv, delimited_rows
from shardprep.sources.tables.headers import (
    find_header,
    header_candidates,
    no_header_error,
    sample_columns,
)
from shardprep.sources.tables.jsonl import (
    PREAMBLE,
    ArrayAsLines,
    JsonArray,
    is_whole,
    json_rows,
    json_texts,
    parse_json,
)
from shardprep.sources.tables.parquet import ColumnarFile, columnar_rows
from shardprep.sources.tables.ranges import TableFile, TextFile
from shardprep.sources.tables.text import (
    Line,
    Numbered,
    decode_marked,
    endless_first_line,
    numbered_lines,
    open_stored,
    read_chunks,
    read_lines,
    to_text,
)
from shardprep.storage.urls import hiding_secrets

__all__ = [
    "FIRST_ROWS",
    "EmptyTableError",
    "FirstLine",
    "Line",
    "TableFile",
    "TableRow",
    "TextTable",
    "open_columnar",
    "open_table",
    "open_text_table",
    "place_word",
    "read_lines",
    "read_rows",
    "read_table",
]

FIRST_ROWS = 1000  # How many rows `open_table` looks at.
_FIRST_BYTES = 8 << 20
_LINES_SEARCHED_FOR_HEADER = 100
_VOTING_LINES = 50
_MOST_TITLES = 10

_OPENS_JSON = re.compile(r'\s*(\{\s*("|$)|\[\s*([{\["]|null,|\]\s*$|$))')
_OPENS_OBJECT = re.compile(r'\s*\{\s*"')
_OPENS_ARRAY = re.compile(r"\[\s*(\{|$)|\[.*,$")
_OPENS_ARRAY_OF_ROWS = re.compile(r'\[(\s*(\{\s*"|\[\s*["\d-]|\])| *\r?\n)')
_OPENS_INDENTED_OBJECT = re.compile(r'\ufeff?\s*\{ *\r?\n\s*"')


Samples = Mapping[str, Sequence[Any]]
"""Each column's values in a table's first rows."""


class EmptyTableError(SourceError):
    """A table has no rows, which is no fault in one file among several."""


# Tables whose columns are known by name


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
) -> Iterator[TableRow]:
    """Stream the rows of a Parquet file, or of JSONL, a JSON array, CSV or TSV, compressed or not.

    The columns named here are matched whatever their case and word breaks, and are absent from
    `fields` when empty or null. `numeric` ones become finite floats. Other columns keep their names
    and values, except that NaN and Infinity become None, so `fields` is always valid JSON. In CSV
    and TSV, a `nested` column's cell is parsed if it is a JSON object or array. In JSON, an empty
    string is a value of a `nested` or `free` column.

    A fault in one row is that row's `problem`. A fault in the whole file, such as having no rows or
    no required column, raises `SourceError` at the first step. Three can come later: damaged
    compression or Parquet, a broken array, and a second header that differs from the first.
    """
    yield from read_table(
        path, Columns(required, optional, numeric, nested, free), encoding, limits
    )


def read_table(
    path: str | Path,
    columns: Columns | Callable[[Samples], Columns],
    encoding: str | None,
    limits: Limits,
    hints: Sequence[str] = (),
) -> Iterator[TableRow]:
    """Do what `read_rows` does, with columns that may depend on what the table's first rows hold.

    `hints` are names that a header may have, by which it is told from a title.
    """
    chosen: list[Columns] = []

    def choose(sample: Callable[[], Samples]) -> Columns:
        chosen.append(columns if isinstance(columns, Columns) else columns(sample()))
        return chosen[0]

    with hiding_secrets(path):
        rows = _rows_by_format(path, encoding, choose, limits, hints)
        if (first := next(rows, None)) is None:
            raise SourceError(f"{path} has no rows. Add one for each input{_with(chosen[0])}.")
        yield first
        yield from rows


def _with(columns: Columns) -> str:
    return f", with {show_all(columns.required)}" if columns.required else ""


def place_word(path: str | Path) -> str:
    """Say what `TableRow.line` counts: "row" in Parquet and Arrow, and else "line".

    A path that cannot be read gives "line", and is left for `read_rows` to refuse.
    """
    # Stamping comes first since it refuses a pipe, whose start would be lost by looking at it.
    with hiding_secrets(path), suppress(SourceError, OSError):
        if columnar_class(TableFile.at(str(path)).read(0, 8)):
            return "row"
    return "line"


def _rows_by_format(
    path: str | Path,
    encoding: str | None,
    choose: Callable[[Callable[[], Samples]], Columns],
    limits: Limits,
    hints: Sequence[str],
) -> Iterator[TableRow]:
    stored = read_chunks(open_stored(path))  # It is opened once, as it may be a pipe.
    if kind := columnar_class(first := next(stored, b"")):
        file = kind(TableFile.at(str(path)))
        rows = partial(file.read, 0, _LINES_SEARCHED_FOR_HEADER, file.names)
        return columnar_rows(file, choose(lambda: _samples([dict.fromkeys(file.names), *rows()])))
    chunks = to_text(path, chain([first], stored), encoding)
    start = next(chunks, "")
    if (opening := _array_start(start)) is not None:
        return _json_rows(
            path, iter(JsonArray(path, start, opening, chunks, limits)), choose, limits
        )
    numbered = numbered_lines(path, chain([start], chunks), limits)
    lines: Iterator[Numbered] = dropwhile(lambda line: not line[1].strip(), numbered)
    head = list(islice(lines, _LINES_SEARCHED_FOR_HEADER))
    if not head:
        raise SourceError(f"{path} is empty. Add a row for each input{_with(choose(dict))}.")
    lines = chain(head, lines)
    texts = [text for _, text in head if text.strip()]
    if not _OPENS_JSON.match(next(dropwhile(PREAMBLE.match, texts), "")):
        has_objects = any(map(_OPENS_OBJECT.match, texts))
        # JSONL whose first line is broken has no header either.
        as_json = partial(_json_samples, head if has_objects else [], limits)
        columns = choose(lambda: sample_columns(head, hints, lenient=not has_objects) or as_json())
        if header := find_header(path, head, columns):
            return delimited_rows(path, lines, header, columns, limits)
        if not has_objects:
            raise no_header_error(path, head, columns)
        return json_rows(path, json_texts(path, texts, lines), columns, limits)
    return _json_rows(path, json_texts(path, texts, lines), choose, limits)


def _json_rows(
    path: str | Path,
    texts: Iterator[Numbered],
    choose: Callable[[Callable[[], Samples]], Columns],
    limits: Limits,
) -> Iterator[TableRow]:
    head = list(islice(texts, FIRST_ROWS))
    columns = choose(partial(_json_samples, head, limits))
    return json_rows(path, chain(head, texts), columns, limits)


def _json_samples(texts: Sequence[Numbered], limits: Limits) -> Samples:
    objects = []
    for _, text in texts:
        with suppress(BadInputError):
            objects.append(parse_json(text, limits))
    return _samples(objects)


def _samples(rows: Sequence[Any]) -> Samples:
    samples: dict[str, list[Any]] = {}
    for row in rows:
        for name, value in row.items() if isinstance(row, dict) else ():
            samples.setdefault(name, []).append(value)
    return samples


def _array_start(start: str) -> int | None:
    """Find where the array opens, if a file that begins with this text is one array."""
    lines = start.lstrip("\ufeff").split("\n")
    body = list(dropwhile(PREAMBLE.match, lines))
    texts = (text.strip() for text in body if text.strip() not in ("", "```"))
    first, second = next(texts, ""), next(texts, "")
    # A first line that is whole, or is followed by a row, is just one row of JSONL.
    goes_on = second and not is_whole(first) and _OPENS_ARRAY.match(first)
    if first.startswith("[") and _OPENS_JSON.match(first) and (goes_on or not second):
        return start.index("[", len(start) - len("\n".join(body)))
    return None


# Tables that are read by offsets


class FirstLine(NamedTuple):
    """One of the first lines of a view that are not blank."""

    number: int
    stop: int  # The offset of the next line.
    text: bytes


class TextTable(NamedTuple):
    """A text table, seen as either JSONL or TSV, and its first lines."""

    file: TextFile
    lines: list[FirstLine]
    json_lines: list[FirstLine]  # In JSONL those below any opening comments, and in TSV none.

    def header_candidates(self) -> Iterator[tuple[FirstLine, list[str]]]:
        """Yield the lines that could be the header of TSV, each with its names."""
        top = {line.number: line for line in self.lines[:_MOST_TITLES]}
        for [header] in header_candidates(_decoded(list(top.values())), "\t", headerless=True):
            yield top[header.line], header.names


def open_table(
    stored: TableFile, encoding: str | None, limits: Limits, is_header: Callable[[list[str]], bool]
) -> TextTable | ColumnarFile:
    """Open a table of any format. The arguments are those of `open_text_table`."""
    return open_columnar(stored) or open_text_table(stored, encoding, limits, is_header)


def open_text_table(
    stored: TableFile, encoding: str | None, limits: Limits, is_header: Callable[[list[str]], bool]
) -> TextTable:
    """Open a text table so that it has one row on each line.

    A JSON array is seen as JSONL. CSV is seen as TSV, and needs a header whose names `is_header`
    accepts. A file that is none of the four is a `SourceError`.
    """
    file = TextFile(stored, encoding, limits)
    if (opening := _array_of_rows(file)) is not None:
        file = ArrayAsLines(file, opening)
        return TextTable(file, lines := _first_lines(file), lines)
    lines = _first_lines(file)
    if json_lines := _json_lines(lines):
        return TextTable(file, lines, json_lines)
    above_tabs = takewhile(lambda line: b"\t" not in line.text.strip(), lines[:_MOST_TITLES])
    for header in chain.from_iterable(header_candidates(_decoded(list(above_tabs)), ",;|")):
        if is_header(header.names):
            file = CsvAsTsv(file, header)
            return TextTable(file, _first_lines(file), [])
    if not any(b"\t" in line.text for line in lines):
        raise SourceError(
            f"{file.name} line {lines[0].number}: there is no tab here or in the lines below. "
            "Save the table as TSV or JSONL, or if it is CSV, add a header that names its columns."
        )
    return TextTable(file, lines, [])


def _array_of_rows(file: TextFile) -> int | None:
    """Find where the array opens, given that a row of JSONL or TSV may start with `[` too."""
    # This comes before looking for a line's end, which in such a file may be gigabytes away.
    start = next(file.text(), "")
    if "\t" in start.lstrip().partition("\n")[0]:
        return None
    if _OPENS_INDENTED_OBJECT.match(start):
        raise SourceError(
            f"{file.name} is indented JSON. Write one row on each line, as `jq -c .` does, "
            "or one array of rows."
        )
    opening = _array_start(start)
    return opening if opening is not None and _OPENS_ARRAY_OF_ROWS.match(start, opening) else None


def _first_lines(file: TextFile) -> list[FirstLine]:
    lines = []
    for number, (stop, text) in enumerate(file.lines(), 1):
        if number == 1 and len(text) > file.limits.max_line_length:
            raise endless_first_line(file.name, file.limits)
        if text.strip():
            lines.append(FirstLine(number, stop, text))
            if len(lines) == FIRST_ROWS or (stop > _FIRST_BYTES and len(lines) > _MOST_TITLES):
                break
    if not lines:
        raise EmptyTableError(f"{file.name} is empty. Give a file with one row on each line.")
    return lines


def _json_lines(lines: Sequence[FirstLine]) -> list[FirstLine]:
    """The lines vote, as no header may settle it and the first row may be the odd one."""
    body = list(dropwhile(lambda line: line.text.lstrip().startswith((b"#", b"//", b"```")), lines))
    votes = 0
    for line in body[:_VOTING_LINES]:
        opens = line.text.lstrip().startswith((b"{", b"["))
        if opens and (b"\t" not in line.text or _is_json(line.text)):
            votes += 1
        elif b"\t" in line.text:
            votes -= 1
    return body if votes > 0 else []


def _is_json(line: bytes) -> bool:
    with suppress(BadInputError):
        parse_json(decode_marked(line))
        return True
    return False


def _decoded(lines: Sequence[FirstLine]) -> list[Numbered]:
    return [(line.number, line.text.decode(errors="backslashreplace")) for line in lines]
