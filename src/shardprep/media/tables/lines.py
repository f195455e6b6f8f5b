"""From text to numbered lines, whichever system wrote their endings."""

from collections.abc import Iterator
from io import IncrementalNewlineDecoder
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from shardprep.errors import SourceError
from shardprep.interface.limits import USUAL, Limits
from shardprep.media.tables.decoding import decode_chunks, decoding_problem, escape_invalid
from shardprep.storage.urls import hiding_secrets

LONGEST_WAIT_FOR_LF = 1 << 20  # In characters.

ENDING_AND_MARK = 8
"""Room for what is trimmed from a line before its length counts."""
_KEPT_OF_A_LONG_LINE = 200

Numbered = tuple[int, str]


class Overlong(str):
    """The start of a line that is past the limit."""


class Line(NamedTuple):
    r"""A line without its ending. If it has a `problem`, `text` spells bad bytes like `\xe9`."""

    number: int  # From 1, as an editor shows it.
    text: str
    problem: str | None = None


def read_lines(
    path: str | Path, encoding: str | None = None, limits: Limits = USUAL
) -> Iterator[Line]:
    """The lines of a text file that are not blank, streamed and decompressed.

    The encoding is the one a byte-order mark declares, else `encoding`, else UTF-8, whatever
    the locale. Lines end at LF or CRLF, or at CR in a file without LF; any other separator is text.

    The first step raises `OptionError` for an unknown encoding, and `SourceError` for a missing
    file, a folder or a binary file. Damaged compression is a `SourceError` where it is met.
    """
    with hiding_secrets(path):
        for number, text in numbered_lines(path, text_chunks(path, encoding), limits):
            if text.strip():
                problem = limits.too_long() if type(text) is Overlong else decoding_problem(text)
                yield Line(number, escape_invalid(text) if problem else text, problem)


def text_chunks(path: str | Path, encoding: str | None) -> Iterator[str]:
    return with_lf_endings(decode_chunks(path, encoding))


def numbered_lines(path: str | Path, chunks: Iterator[str], limits: Limits) -> Iterator[Numbered]:
    """Every line, blank ones too, with invalid bytes still marked for `decoding_problem`."""
    number, longest = 0, limits.max_line_length
    unfinished: list[str] = []
    size = 0
    for chunk in chunks:
        *texts, rest = chunk.split("\n")
        if texts:
            texts[0] = "".join([*unfinished, texts[0]])
            unfinished, size = [], 0
        for text in texts:
            number += 1
            # Files joined with `cat` have a byte-order mark at the start of each.
            text = text.rstrip("\r").lstrip("\ufeff")
            yield number, text if len(text) <= longest else _cut(path, number, text, limits)
        if size <= longest + ENDING_AND_MARK:
            unfinished.append(rest)
            size += len(rest)
        elif not number:
            raise endless_first_line(path, limits)
    # Some DOS programs end a file with Ctrl-Z.
    if last := "".join(unfinished).rstrip("\r\x1a").lstrip("\ufeff"):
        yield number + 1, last if len(last) <= longest else _cut(path, number + 1, last, limits)


def endless_first_line(path: str | Path, limits: Limits) -> SourceError:
    """Such a file may have no lines at all, so it is not read through."""
    return SourceError(f"{path} line 1: {limits.too_long()}.")


def _cut(path: str | Path, number: int, text: str, limits: Limits) -> Overlong:
    if number == 1:
        raise endless_first_line(path, limits)
    return Overlong(text.lstrip()[:_KEPT_OF_A_LONG_LINE])


def with_lf_endings(chunks: Iterator[str]) -> Iterator[str]:
    """The same text, with CR turned into LF if that is how its lines end."""
    start = ""
    for chunk in chunks:
        start += chunk
        if "\n" in chunk or len(start) > LONGEST_WAIT_FOR_LF:
            break
    chunks = chain([start], chunks)
    if "\n" in start or "\r" not in start:
        return chunks
    return map(IncrementalNewlineDecoder(None, translate=True).decode, chunks)
