"""From text to numbered lines, whichever system wrote their endings."""

from collections.abc import Iterator
from io import IncrementalNewlineDecoder
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from shardprep.media.tables.decoding import decode_chunks, decoding_problem, escape_invalid
from shardprep.media.tables.remote import hiding_secrets

LONGEST_WAIT_FOR_LF = 1 << 20  # In characters.

Numbered = tuple[int, str]


class Line(NamedTuple):
    r"""A line without its ending. If it has a `problem`, `text` spells bad bytes like `\xe9`."""

    number: int  # From 1, as an editor shows it.
    text: str
    problem: str | None = None


def read_lines(path: str | Path, encoding: str | None = None) -> Iterator[Line]:
    """The lines of a text file that are not blank, streamed and decompressed.

    The encoding is the one a byte-order mark declares, else `encoding`, else UTF-8, whatever
    the locale. Lines end at LF or CRLF, or at CR in a file without LF; any other separator is text.

    The first step raises `OptionError` for an unknown encoding, and `SourceError` for a missing
    file, a folder or a binary file. Damaged compression is a `SourceError` where it is met.
    """
    with hiding_secrets(path):
        for number, text in numbered_lines(path, encoding):
            if text.strip():
                problem = decoding_problem(text)
                yield Line(number, escape_invalid(text) if problem else text, problem)


def numbered_lines(path: str | Path, encoding: str | None) -> Iterator[Numbered]:
    """Every line, blank ones too, with invalid bytes still marked for `decoding_problem`."""
    number = 0
    unfinished: list[str] = []
    for chunk in with_lf_endings(decode_chunks(path, encoding)):
        *texts, rest = chunk.split("\n")
        if texts:
            texts[0] = "".join([*unfinished, texts[0]])
            unfinished.clear()
        unfinished.append(rest)
        for text in texts:
            number += 1
            # Files joined with `cat` have a byte-order mark at the start of each.
            yield number, text.rstrip("\r").lstrip("\ufeff")
    # Some DOS programs end a file with Ctrl-Z.
    if last := "".join(unfinished).rstrip("\r\x1a").lstrip("\ufeff"):
        yield number + 1, last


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
