"""Finding the header of a CSV or TSV file, which also tells its delimiter.

`header_candidates` reads the first lines as headers, and the caller says which one it recognises.
`find_header` does that for a table whose columns are known by name.
"""

import re
import string
from collections.abc import Iterator, Sequence
from pathlib import Path

from shardprep.errors import SourceError
from shardprep.sources.tables.columns import Columns, show, show_all, spelling
from shardprep.sources.tables.delimited import NO_DELIMITER, Header, split_cells, split_line
from shardprep.sources.tables.text import Numbered, decoding_problem

_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "pipes"}
_SEP_LINE = re.compile(r'\s*"?sep=(.)"?[,;\s]*', re.IGNORECASE)
_MOST_COLUMNS = 10_000


def header_candidates(
    head: Sequence[Numbered], delimiters: Sequence[str], headerless: bool = False
) -> Iterator[list[Header]]:
    """Read each of a file's first lines as a header, once for each delimiter.

    `headerless` is for TSV that may have no header, and in which a quote is text. A line is then
    a candidate only if the lines above it could be titles, which fill fewer fields.
    """
    widest = 0
    for index, (line, text) in enumerate(head):
        if not headerless and text.strip():
            yield [_read_as_header(head[index:], delimiter) for delimiter in delimiters]
        elif headerless and widest <= 2:
            filled = sum(bool(field.strip(string.whitespace)) for field in text.split("\t"))
            if filled > widest:
                names = header_names(text)
                yield [Header(line, line, "\t", names, names)]
            widest = max(widest, filled)


def header_names(line: str | bytes) -> list[str]:
    """Give the names that a line of TSV would have if it were a header."""
    text = line if isinstance(line, str) else line.decode(errors="backslashreplace")
    return [name.strip() for name in split_cells(text, "\t", verbatim=True)]


def find_header(path: str | Path, head: Sequence[Numbered], columns: Columns) -> Header | None:
    """Find the header that has all the required columns among a file's first lines.

    Raises `SourceError` if it has two readings, repeats a name, or has what may be rows above it.
    """
    sep = _SEP_LINE.fullmatch(head[0][1])
    header = None
    for readings in header_candidates(head, [sep[1]] if sep else list(_DELIMITERS)):
        if header and readings[0].line <= header.last_line:
            continue
        found = _best_reading(path, readings, columns)
        if header and not (found and _outranks(found, header, columns)):
            break
        header = found
    if header:
        _check_names(path, header)
        _check_titles(path, header, head)
    return header


def sample_columns(
    head: Sequence[Numbered], hints: Sequence[str], *, lenient: bool
) -> dict[str, list[str]]:
    """Give the cells under each name of the likeliest header, before any column is required.

    That is the first to have the most of the `hints`. If none has any, it is the first line when
    `lenient`, and otherwise there is none.
    """
    sep, known = _SEP_LINE.fullmatch(head[0][1]), set(map(spelling, hints))
    candidates = header_candidates(head[bool(sep) :], [sep[1]] if sep else list(_DELIMITERS))
    readings = [reading for each in candidates for reading in each]

    def rank(header: Header) -> tuple[int, int, int]:
        return (
            len(known.intersection(map(spelling, header.written))),
            -header.line,
            len(header.written),
        )

    if not readings or not (rank(best := max(readings, key=rank))[0] or lenient):
        return {}
    below = [split_line(text, best.delimiter) for line, text in head if line > best.last_line]
    names = [(at, name) for at, name in enumerate(best.written) if name]
    return {name: [cells[at] for cells in below if at < len(cells)] for at, name in names}


def no_header_error(path: str | Path, head: Sequence[Numbered], columns: Columns) -> SourceError:
    """Refuse a table that has no header, and show the line that is most like one."""
    readings = [
        (line, text, split_line(text, delimiter))
        for line, text in head
        if text.strip() and not _SEP_LINE.fullmatch(text)
        for delimiter in _DELIMITERS
    ]
    line, text, written = max(
        readings or [(*head[0], [head[0][1]])],
        key=lambda reading: (_count_known(reading[2], columns), sum(map(bool, reading[2][:2]))),
    )
    problem = decoding_problem(text)
    return SourceError(
        f"{path}: no header has the column {show_all(columns.missing_from(written))}; "
        f"line {line} has {show_all(written)}. Rename the column or add a header line, with "
        "commas, semicolons, tabs or pipes between the names."
        + (f" On that line, {problem}." if problem else "")
    )


def second_header_error(name: str, number: int, line: bytes, first: bytes | None) -> SourceError:
    """Refuse a line of TSV that is a header, but not the one that the rows above it follow."""
    names = show_all(header_names(line))
    cause = (
        f"a second header ({names}) differs from the first ({show_all(header_names(first))})"
        if first
        else f"a header ({names}) differs from the order in which the rows above it are read"
    )
    return SourceError(
        f"{name} line {number}: {cause}. Give both tables the same columns in the same order."
    )


def _read_as_header(lines: Sequence[Numbered], delimiter: str) -> Header:
    line, text = lines[0]
    written = split_line(text, delimiter, (text for _, text in lines[1:]), _MOST_COLUMNS)
    last_line = line + sum(name.count("\n") for name in written)
    return Header(line, last_line, delimiter, written, written)


def _best_reading(path: str | Path, readings: list[Header], columns: Columns) -> Header | None:
    headers = []
    for reading in readings:
        if columns.in_header and not columns.missing_from(reading.written):
            names = [columns.name_for(name) if name.strip() else "" for name in reading.written]
            headers.append(reading._replace(names=names, key=names.index(columns.in_header[0])))
    if not headers:
        return None
    if not (divided := [header for header in headers if len(header.names) > 1]):
        # With one column, a comma is more likely part of a path than the start of another cell.
        return headers[0]._replace(delimiter=NO_DELIMITER)
    most = max(_count_known(header.written, columns) for header in divided)
    best, *rivals = (header for header in divided if _count_known(header.written, columns) == most)
    if rivals:
        raise SourceError(
            f"{path} line {best.line}: the header can be split at {_DELIMITERS[best.delimiter]} "
            f"({show_all(best.written)}) or at {_DELIMITERS[rivals[0].delimiter]} "
            f"({show_all(rivals[0].written)}). Choose with a first line such as sep=;"
        )
    return best


def _count_known(written: list[str], columns: Columns) -> int:
    return len(set(map(columns.name_for, written)).intersection(columns.known))


def _outranks(lower: Header, upper: Header, columns: Columns) -> bool:
    """Tell whether `upper` is only a title that mentions the columns."""
    lower_rank, upper_rank = (
        (_count_known(header.written, columns), sum(map(bool, header.names)))
        for header in (lower, upper)
    )
    return lower_rank > upper_rank or lower.names == upper.names


def _check_names(path: str | Path, header: Header) -> None:
    place = f"{path} line {header.line}"
    seen: dict[str, int] = {}
    for index, (name, written) in enumerate(zip(header.names, header.written, strict=True)):
        if problem := decoding_problem(written):
            raise SourceError(f"{place}: in the header, {problem}.")
        if "\r" in written:
            raise SourceError(
                f"{place}: lines end in both CR and LF. Save the file with one kind of line ending."
            )
        if name and (first := seen.setdefault(name, index)) != index:
            raise SourceError(
                f"{place}: columns {first + 1} ({show(header.written[first])}) and {index + 1} "
                f"({show(written)}) have the same name. Rename or remove one."
            )


def _check_titles(path: str | Path, header: Header, head: Sequence[Numbered]) -> None:
    # Sorting a file moves its header down, and the rows above it must not pass for titles.
    for line, text in head:
        filled = sum(map(bool, split_line(text, header.delimiter)))
        if line < header.line and header.names_a_file(text) and filled >= min(2, len(header.names)):
            raise SourceError(
                f"{path} line {line}: this could be a title or a row, as the header is below it "
                f"on line {header.line}. Move the header to the top, or remove the title."
            )
