"""Splitting delimited text into cells.

The `csv` module cannot back out of an unclosed quote, and ends a row at a lone CR.
"""

import re
from collections.abc import Iterable, Iterator

from shardprep.errors import BadInputError

NO_DELIMITER = "\n"  # For a table of one column: no line holds it.

_OPENING = re.compile(r' *"')
_UP_TO_CLOSING = re.compile(r'((?:[^"]++|"")*+)" *')
_UNCLOSED = 'a quote is never closed; close it, and write "" for a quote inside a quoted cell'


def split_cells(
    text: str, delimiter: str, following: Iterable[str] = (), most: int = 0
) -> list[str]:
    """The cells of the row that starts with `text`. Only quotes keep blanks around a value.

    Draws on `following` while a quote is open, unless the row already has `most` cells.
    Raises `BadInputError` if the quotes do not pair up.
    """
    if '"' not in text:
        return list(map(str.strip, text.split(delimiter)))
    lines = iter(following)
    cells: list[str] = []
    at = 0
    while at <= len(text):
        if opening := _OPENING.match(text, at):
            more = lines if len(cells) < most else iter(())
            cell, text, end = _quoted(text, opening.end(), more)
            if not text.startswith(delimiter, end) and text[end:].strip():
                raise BadInputError(_UNCLOSED if "\n" in cell else _stray_text(text[end:]))
            end = end if text.startswith(delimiter, end) else len(text)
        else:
            end = text.find(delimiter, at)
            end = len(text) if end < 0 else end
            cell = text[at:end].strip()
        cells.append(cell)
        at = end + 1
    return cells


def split_literally(text: str, delimiter: str) -> list[str]:
    """Cells that end at every delimiter. Quotes are text, unless they enclose a whole cell."""
    cells = [cell.strip() for cell in text.split(delimiter)]
    for index, cell in enumerate(cells):
        if cell.startswith('"') and (quoted := _UP_TO_CLOSING.fullmatch(cell, 1)):
            cells[index] = quoted[1].replace('""', '"')
    return cells


def _quoted(text: str, start: int, following: Iterator[str]) -> tuple[str, str, int]:
    """A quoted cell's value, the line where it closes, and the position after it."""
    pieces = []
    while not (closed := _UP_TO_CLOSING.match(text, start)):
        pieces.append(text[start:])
        if (line := next(following, None)) is None:
            raise BadInputError(_UNCLOSED)
        text, start = line, 0
    return "\n".join([*pieces, closed[1]]).replace('""', '"'), text, closed.end()


def _stray_text(text: str) -> str:
    return f'{text[:20]!r} follows a closing quote; write "" for a quote inside a quoted cell'
