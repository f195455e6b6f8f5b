"""Finding the header of a delimited table, which also tells its delimiter."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from shardprep.errors import BadInputError, SourceError
from shardprep.media.tables.cells import NO_DELIMITER, split_cells, split_literally
from shardprep.media.tables.columns import Columns, show, show_all
from shardprep.media.tables.decoding import decoding_problem
from shardprep.media.tables.lines import Numbered

_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "pipes"}
_SEP_LINE = re.compile(r'\s*"?sep=(.)"?[,;\s]*', re.IGNORECASE)
_FILE_NAME = re.compile(r'\.[A-Za-z]\w{1,4}(\?\S*=\S*)?"?$')
_MOST_COLUMNS = 10_000


class Header(NamedTuple):
    """A header, and the shape that it gives to the rows below."""

    line: int
    last_line: int  # A quoted name can hold a line break.
    delimiter: str
    written: list[str]
    names: list[str]  # Canonical for known columns, and empty for unnamed ones.
    key: int  # Where the first required column is.

    def fits(self, text: str) -> bool:
        """Whether a line by itself has one cell for each column."""
        return len(self.cells_of(text)) == len(self.names)

    def names_a_file(self, text: str) -> bool:
        """Whether a line by itself is a row beyond doubt: it fits, and its key is a file name."""
        return self.fits(text) and is_file_name(self.cells_of(text)[self.key])

    def cells_of(self, text: str) -> list[str]:
        """The cells of a line by itself, whatever the state of its quotes."""
        return _split_alone(text, self.delimiter)


def is_file_name(cell: str) -> bool:
    return bool(_FILE_NAME.search(cell))


def find_header(path: str | Path, head: Sequence[Numbered], columns: Columns) -> Header | None:
    """The header among a file's first lines: the one that has all the required columns."""
    sep = _SEP_LINE.fullmatch(head[0][1])
    delimiters = [sep[1]] if sep else list(_DELIMITERS)
    header = None
    for index, (line, text) in enumerate(head):
        if not text.strip() or (header and line <= header.last_line):
            continue
        found = _header_at(path, head[index:], delimiters, columns)
        if header and not (found and _outranks(found, header, columns)):
            break
        header = found
    if header:
        _check_names(path, header)
        _check_titles(path, header, head)
    return header


def no_header_error(path: str | Path, head: Sequence[Numbered], columns: Columns) -> SourceError:
    """The refusal of a table without a header, listing the line most like one."""
    readings = [
        (line, text, _split_alone(text, delimiter))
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


def _split_alone(text: str, delimiter: str) -> list[str]:
    try:
        return split_cells(text, delimiter)
    except BadInputError:
        return split_literally(text, delimiter)


def _count_known(written: list[str], columns: Columns) -> int:
    return len(set(map(columns.name_for, written)).intersection(columns.known))


def _outranks(lower: Header, upper: Header, columns: Columns) -> bool:
    """Whether `upper` is only a title that mentions the columns."""
    lower_rank, upper_rank = (
        (_count_known(header.written, columns), sum(map(bool, header.names)))
        for header in (lower, upper)
    )
    return lower_rank > upper_rank or lower.names == upper.names


def _header_at(
    path: str | Path, lines: Sequence[Numbered], delimiters: list[str], columns: Columns
) -> Header | None:
    line, text = lines[0]
    headers = []
    for delimiter in delimiters:
        try:
            written = split_cells(text, delimiter, (text for _, text in lines[1:]), _MOST_COLUMNS)
        except BadInputError:
            written = split_literally(text, delimiter)
        if not columns.missing_from(written):
            names = [columns.name_for(name) if name.strip() else "" for name in written]
            last_line = line + sum(name.count("\n") for name in written)
            key = names.index(columns.required[0])
            headers.append(Header(line, last_line, delimiter, written, names, key))
    if not headers:
        return None
    if not (divided := [header for header in headers if len(header.names) > 1]):
        # With one column, a comma is more likely part of a path than the start of another cell.
        return headers[0]._replace(delimiter=NO_DELIMITER)
    most = max(_count_known(header.written, columns) for header in divided)
    best, *rivals = (header for header in divided if _count_known(header.written, columns) == most)
    if rivals:
        raise SourceError(
            f"{path} line {line}: the header can be split at {_DELIMITERS[best.delimiter]} "
            f"({show_all(best.written)}) or at {_DELIMITERS[rivals[0].delimiter]} "
            f"({show_all(rivals[0].written)}). Choose with a first line such as sep=;"
        )
    return best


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
        filled = sum(map(bool, header.cells_of(text)))
        if line < header.line and header.names_a_file(text) and filled >= min(2, len(header.names)):
            raise SourceError(
                f"{path} line {line}: this could be a title or a row, as the header is below it "
                f"on line {header.line}. Move the header to the top, or remove the title."
            )
