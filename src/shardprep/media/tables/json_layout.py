"""Finding the text of each row in a JSON file: a line, or an element of an array."""

import json
import re
from collections.abc import Iterator
from itertools import dropwhile
from pathlib import Path

from shardprep.errors import SourceError
from shardprep.media.tables.lines import Numbered

_OPENS_JSON = re.compile(r'\s*(\{\s*("|$)|\[\s*([{\["]|null,|\]\s*$|$))')
_OPENS_OBJECT = re.compile(r'\s*\{\s*"')
_OPENS_ARRAY = re.compile(r"\[\s*(\{|$)|\[.*,$")
_PREAMBLE = re.compile(r"\s*(#|//|```|$)")
_BLANKS = re.compile(r"\s*")
_STRING_OR_PUNCTUATION = re.compile(r'"(?:[^"\\]|\\.)*+"|[\[\]{},]')
_DECODER = json.JSONDecoder(strict=False)
_CURE = "Repair it, or write one object on each line, where a bad one costs only its row."


def opens_json(head: list[str]) -> bool:
    """Whether a file's first lines, comments aside, are JSON rather than a title or a header."""
    body = list(dropwhile(_PREAMBLE.match, head))
    return bool(body and _OPENS_JSON.match(body[0]))


def opens_object(text: str) -> bool:
    """Whether a line starts as a row of JSONL does."""
    return bool(_OPENS_OBJECT.match(text))


def json_texts(path: str | Path, head: list[str], lines: Iterator[Numbered]) -> Iterator[Numbered]:
    """Each row's line number and text. `head` is the first few of `lines` that are not blank."""
    head = list(dropwhile(_PREAMBLE.match, head)) or [""]
    lines = dropwhile(lambda line: _PREAMBLE.match(line[1]), lines)
    lines = (line for line in lines if line[1] != "```")  # Pasted text ends in a code fence.
    first, second = head[0].strip(), head[1] if len(head) > 1 else ""
    # A first line that is whole, or is followed by a row, is just one row of JSONL.
    goes_on = bool(second) and not _is_whole(first)
    if (first.startswith("[") and not second) or (goes_on and _OPENS_ARRAY.match(first)):
        return iter(_elements(path, lines))
    is_wrapper = first.endswith("[") and second.rstrip().endswith(",")
    if goes_on and first.startswith("{") and (is_wrapper or second.lstrip().startswith('"')):
        raise SourceError(
            f"{path} line {next(lines)[0]}: a JSON object is spread over several lines. "
            "Write one object on each line, as `jq -c` does, or one array of objects."
        )
    return (line for line in lines if line[1].strip())


def _is_whole(text: str) -> bool:
    try:
        _DECODER.decode(text)
    except (ValueError, RecursionError):
        return False
    return True


def _elements(path: str | Path, lines: Iterator[Numbered]) -> list[Numbered]:
    first_line, first = next(lines)
    text = "\n".join([first, *(text for _, text in lines)])
    elements = []
    line, counted = first_line, 0
    try:
        for start, end in _spans(text):
            line, counted = line + text.count("\n", counted, start), start
            elements.append((line, text[start:end]))
    except json.JSONDecodeError as error:
        raise SourceError(
            f"{path} line {first_line + error.lineno - 1}, column {error.colno}: "
            f"the JSON array is broken ({error.msg.removesuffix(' at')}). {_CURE}"
        ) from None
    return elements


def _spans(text: str) -> Iterator[tuple[int, int]]:
    at = _skip_blanks(text, text.index("[") + 1)
    while not text.startswith("]", at):
        end = _end_of_value(text, at)
        yield at, end
        at = _skip_blanks(text, end)
        if text.startswith(",", at):
            at = _skip_blanks(text, at + 1)
        elif not text.startswith("]", at):
            raise json.JSONDecodeError("Expecting ',' or ']'", text, at)
    if (at := _skip_blanks(text, at + 1)) < len(text):
        raise json.JSONDecodeError("More text after its end", text, at)


def _skip_blanks(text: str, at: int) -> int:
    blanks = _BLANKS.match(text, at)
    return blanks.end() if blanks else at


def _end_of_value(text: str, start: int) -> int:
    try:
        return _DECODER.raw_decode(text, start)[1]
    except json.JSONDecodeError:
        raise
    except (ValueError, RecursionError):
        # Too deep or too long for Python, which is this element's problem and not the file's.
        depth = 0
        for token in _STRING_OR_PUNCTUATION.finditer(text, start):
            if depth == 0 and token[0] in (",", "]"):
                return token.start()
            depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        raise json.JSONDecodeError("Unclosed value", text, start) from None
