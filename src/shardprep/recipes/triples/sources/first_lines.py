"""The start of a file, from which its form is told."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile, takewhile
from typing import NamedTuple

from shardprep.errors import BadInputError, SourceError
from shardprep.media.tables.byte_lines import BOM
from shardprep.media.tables.csv_file import as_csv
from shardprep.media.tables.decoding import decode_marked
from shardprep.media.tables.json_rows import parse_json
from shardprep.media.tables.lines import endless_first_line
from shardprep.media.tables.text_file import TextFile

SNIFFED_ROWS = 1000
_SNIFFED_BYTES = 8 << 20
_VOTING_LINES = 50
_MOST_TITLES = 10
_COMMENT = re.compile(rb"\s*(#|//|```)")
_ONE_JSON_VALUE = re.compile(rb'\s*(\[\s*(\{\s*"|\[\s*["\d-])|\[ *\r?\n|\{ *\r?\n\s*")')


class FirstLine(NamedTuple):
    number: int
    stop: int  # The offset of the next line.
    text: bytes


def first_lines(file: TextFile) -> list[FirstLine]:
    """Those that are not blank. Refuses a file that does not hold one row on each line."""
    # Before looking for a line's end, which in such a file may be gigabytes away.
    start = next(file.chunks(), b"").removeprefix(BOM)
    if _ONE_JSON_VALUE.match(start) and b"\t" not in start.lstrip().partition(b"\n")[0]:
        raise SourceError(
            f"{file.name} is a JSON array or indented JSON. Write one row on each line, "
            "as `jq -c '.[]'` does for an array and `jq -c .` for objects."
        )
    lines = []
    for number, (stop, text) in enumerate(file.lines(), 1):
        if number == 1 and len(text) > file.limits.max_line_length:
            raise endless_first_line(file.name, file.limits)
        if text.strip():
            lines.append(FirstLine(number, stop, text))
            if len(lines) == SNIFFED_ROWS or (stop > _SNIFFED_BYTES and len(lines) > _MOST_TITLES):
                break
    if not lines:
        raise SourceError(f"{file.name} is empty. Give a file with one row on each line.")
    return lines


def open_lines(
    file: TextFile, is_header: Callable[[list[str]], bool]
) -> tuple[TextFile, list[FirstLine]]:
    """The file and its first lines. CSV with such a header is seen as TSV."""
    lines = first_lines(file)
    if json_lines(lines):
        return file, lines
    above_tabs = takewhile(lambda line: b"\t" not in line.text.strip(), lines[:_MOST_TITLES])
    head = [(line.number, line.text.decode(errors="backslashreplace")) for line in above_tabs]
    view = as_csv(file, head, is_header)
    return (view, first_lines(view)) if view else (file, lines)


def json_lines(lines: Sequence[FirstLine]) -> list[FirstLine]:
    """The lines below any opening comments if the file is JSONL, else none."""
    body = list(dropwhile(lambda line: _COMMENT.match(line.text), lines))
    votes = 0
    for line in body[:_VOTING_LINES]:
        opens = line.text.lstrip().startswith((b"{", b"["))
        if opens and (b"\t" not in line.text or _is_json(line.text)):
            votes += 1
        elif b"\t" in line.text:
            votes -= 1
    return body if votes > 0 else []


def header_candidates(lines: Sequence[FirstLine]) -> Iterator[FirstLine]:
    """The lines that have nothing but titles above them. A title fills fewer fields."""
    widest = 0
    for line in lines[:_MOST_TITLES]:
        filled = sum(bool(field.strip()) for field in line.text.split(b"\t"))
        if filled > widest:
            yield line
        widest = max(widest, filled)
        if widest > 2:
            return


def refuse_other_delimiters(path: str, lines: Sequence[FirstLine]) -> None:
    if not any(b"\t" in line.text for line in lines):
        raise SourceError(
            f"{path} line {lines[0].number}: there is no tab here or in the lines below. "
            "Save the table as TSV or JSONL, or if it is CSV, add a header that names its columns."
        )


def _is_json(line: bytes) -> bool:
    with suppress(BadInputError):
        parse_json(decode_marked(line))
        return True
    return False
