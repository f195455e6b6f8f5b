"""Where the rows of a delimited table end, given that quotes can be stray."""

import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from shardprep.errors import BadInputError
from shardprep.interface.limits import Limits
from shardprep.media.tables.cells import split_cells, split_literally
from shardprep.media.tables.decoding import decoding_problem
from shardprep.media.tables.header import Header, is_file_name
from shardprep.media.tables.lines import Numbered, Overlong


class Cells(NamedTuple):
    line: int
    cells: list[str]
    """One for each column, unless there is a problem."""
    problem: str | None


def split_rows(lines: Iterator[Numbered], header: Header, limits: Limits) -> Iterator[Cells]:
    """The rows of `lines`, which start below `header`."""
    width = len(header.names)
    last_named = max(index for index, name in enumerate(header.names) if name)
    ahead: deque[Numbered] = deque()
    while numbered := ahead.popleft() if ahead else next(lines, None):
        line, text = numbered
        try:
            if type(text) is Overlong:
                raise BadInputError(limits.too_long())
            cells = _split_row(text, ahead, lines, header, limits)
        except BadInputError as error:
            yield Cells(line, [], decoding_problem(text) or str(error))
            continue
        # Spreadsheets save a blank line as bare delimiters, and pasted text ends in a code fence.
        if not any(cells) or text == "```":
            continue
        problem = decoding_problem("".join(cells))
        if last_named < len(cells) <= width:
            cells += [""] * (width - len(cells))
        else:
            problem = problem or _wrong_count(len(cells), width)
        yield Cells(line, cells, problem)


def _split_row(
    text: str, ahead: deque[Numbered], lines: Iterator[Numbered], header: Header, limits: Limits
) -> list[str]:
    """One row's cells. Lines that it looks at but does not use are left in `ahead`."""
    if '"' not in text:
        return split_cells(text, header.delimiter)
    width = len(header.names)
    drawn: list[Numbered] = []

    def following() -> Iterator[str]:
        size = len(text)
        while numbered := ahead.popleft() if ahead else next(lines, None):
            drawn.append(numbered)
            size += len(numbered[1]) + 1
            if size > limits.max_line_length or type(numbered[1]) is Overlong:
                raise BadInputError(f"a quote is never closed, or {limits.too_long('the row')}")
            yield numbered[1]

    try:
        cells = split_cells(text, header.delimiter, following(), 2 * width)
        rest = [text for _, text in drawn]
        if drawn and _swallows_rows(text, rest, cells, header):
            raise BadInputError(f"a quote is not closed until line {drawn[-1][0]}; close it here")
    except BadInputError:
        ahead.extendleft(reversed(drawn))
        if header.delimiter != "\t":
            raise
        return split_literally(text, "\t")
    # Neither reading can be trusted then, so all of its lines go with the row.
    if drawn and _could_be_rows([text, *rest], cells, header):
        raise BadInputError(
            f"down to line {drawn[-1][0]}, this could be one row with a cell of several lines, or "
            "several rows with stray quotes; mend the quotes, or write the table as JSONL"
        )
    if len(cells) != width and not drawn and header.delimiter == "\t":
        return split_literally(text, "\t")
    return cells


def _swallows_rows(first: str, rest: list[str], cells: list[str], header: Header) -> bool:
    """Whether a cell of several lines is really two stray quotes with whole rows between them."""
    if len(cells) != len(header.names) or (header.delimiter == "\t" and header.fits(first)):
        return any(map(header.fits, rest))
    # The last line of a true row holds its key when the long cell comes before that column.
    ends_with_key = "\n" in "".join(cells[: header.key]) and not header.names_a_file(first)
    others = rest[:-1] if ends_with_key else rest
    if header.key == 0:  # Then a row is known by its start, even with a cell too many.
        return any(_starts_as_a_row(line, header) for line in others)
    return any(map(header.names_a_file, others))


def _starts_as_a_row(line: str, header: Header) -> bool:
    cells = header.cells_of(line)
    return len(cells) >= len(header.names) and is_file_name(cells[0])


def _could_be_rows(lines: list[str], cells: list[str], header: Header) -> bool:
    """The same where no file name tells. Each line then has its cells, and is not prose."""
    if len(cells) != len(header.names):
        return False
    if is_file_name(key := cells[header.key]) and "\n" not in key:
        return False
    filled = [line for line in lines if line.strip()]
    bare_delimiter = re.compile(re.escape(header.delimiter) + r"\S")
    return 2 * sum(map(header.fits, filled)) > len(filled) and any(
        "\n" in cell and bare_delimiter.search(cell) for cell in cells
    )


def _wrong_count(count: int, width: int) -> str:
    cure = "quote any cell that holds the delimiter" if count > width else "add the missing ones"
    return f"{count} cell{'s' * (count != 1)} where the header has {width}; {cure}"
