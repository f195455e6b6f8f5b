"""Recognise an ark that comes without an scp table, and list what it holds."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager

from shardprep.errors import BadInputError, SourceError
from shardprep.media.arrays.ark_objects import locate
from shardprep.media.audio.span import Span, open_span
from shardprep.sources.tables.ranges import stamp_table
from shardprep.storage.urls import is_url

_MAX_KEY_BYTES = 4096
_LISTED_AT_ONCE = 8 << 20
_KEY = re.compile(rb"(?:\xef\xbb\xbf)?\s*([^\x00-\x20]+)(?:[ \t]|(?=[\r\n]))")
# A table's paths may start with these words too, so each needs the bytes that follow it.
_BINARY = re.compile(rb"\0B|RIFF.{4}WAVE|fLaC[\0\x80]|(?:NPY|AUDIO)[\1-\x08]|PKL\x80", re.S)
_NUMBERS = re.compile(rb"(?:\s*+(?:[-+]?+(?:[0-9.]++(?:e[-+]?[0-9]*)?+|nan|inf))(?!\S))*+\s*", re.I)


def is_ark(path: str) -> bool:
    """Whether a file holds objects, binary or text, rather than their locations."""
    with _open(path, 2 * _MAX_KEY_BYTES) as span:
        head = span.read(0, 2 * _MAX_KEY_BYTES)
        whole = len(head) == span.size
    at = 0
    while key := _KEY.match(head, at):
        if _BINARY.match(head, key.end()):
            return True
        line, newline, _ = head[key.end() :].partition(b"\n")
        at = key.end() + len(line)
        if line.strip():  # An empty alignment says nothing either way.
            if not newline and not whole:
                line = line.rpartition(b" ")[0] or line
            return bool(_NUMBERS.fullmatch(line.strip().removeprefix(b"[").removesuffix(b"]")))
    return False


def list_ark(path: str) -> Iterator[tuple[str, int, int]]:
    """The key, offset and size in the file of each object. None is decoded."""
    with _open(path, _LISTED_AT_ONCE) as ark:
        at = 0
        while True:
            place = f"byte {at}"
            try:
                entry = _next_key(ark, at)
                if entry is None:
                    return
                key, offset = entry
                place = f"byte {offset} (key {key})"
                found = locate(ark, offset)
                if not found.last:
                    raise BadInputError("the FLAC in the ark does not declare where it ends")
            except BadInputError as error:
                raise SourceError(
                    f"{path} {place}: {error}.\n"
                    "Write the ark again, or give an scp table to use what can be read of it."
                ) from None
            yield key, offset, found.end - offset
            at = found.end


def _open(path: str, ahead: int) -> AbstractContextManager[Span]:
    return open_span(Span.at(path, stamp_table(path).size, ahead) if is_url(path) else path)


def _next_key(ark: Span, at: int) -> tuple[str, int] | None:
    while (text := ark.read(at, _MAX_KEY_BYTES)).isspace():
        at += len(text)
    if not text:
        return None
    found = _KEY.match(text)
    if not found:
        raise BadInputError("a key and a space should start here")
    try:
        return found[1].decode(), at + found.end()
    except UnicodeDecodeError:
        raise BadInputError("the key is not UTF-8") from None
