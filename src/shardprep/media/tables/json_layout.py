"""Telling JSON from other tables, and lines of JSON from one array."""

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
_DECODER = json.JSONDecoder(strict=False)


def opens_json(head: list[str]) -> bool:
    """Whether a file's first lines, comments aside, are JSON rather than a title or a header."""
    body = list(dropwhile(_PREAMBLE.match, head))
    return bool(body and _OPENS_JSON.match(body[0]))


def opens_object(text: str) -> bool:
    """Whether a line starts as a row of JSONL does."""
    return bool(_OPENS_OBJECT.match(text))


def array_start(start: str) -> int | None:
    """Where the array opens, if a file that begins with this text is one array."""
    lines = start.lstrip("\ufeff").split("\n")
    body = list(dropwhile(_PREAMBLE.match, lines))
    texts = (text.strip() for text in body if text.strip() not in ("", "```"))
    first, second = next(texts, ""), next(texts, "")
    # A first line that is whole, or is followed by a row, is just one row of JSONL.
    goes_on = second and not _is_whole(first) and _OPENS_ARRAY.match(first)
    if first.startswith("[") and _OPENS_JSON.match(first) and (goes_on or not second):
        return start.index("[", len(start) - len("\n".join(body)))
    return None


def json_texts(path: str | Path, head: list[str], lines: Iterator[Numbered]) -> Iterator[Numbered]:
    """Each row's line number and text. `head` is the first few of `lines` that are not blank."""
    head = list(dropwhile(_PREAMBLE.match, head)) or [""]
    lines = dropwhile(lambda line: _PREAMBLE.match(line[1]), lines)
    lines = (line for line in lines if line[1] != "```")  # Pasted text ends in a code fence.
    first, second = head[0].strip(), head[1] if len(head) > 1 else ""
    goes_on = bool(second) and not _is_whole(first)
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
