"""Noticing audio that is cut short, or goes on past its first stream. libsndfile hides both."""

import re

from shardprep.codecs.views import ByteView
from shardprep.errors import BadInputError

_SPHERE_COUNT = re.compile(rb"\nsample_count -i (\d{1,18})")
_CORRECTED_SIZE = re.compile(r"^ *(?:SSND|data|Data Size|riff) *: (\d+) \(should be (\d+)\)", re.M)
_MAX_OGG_PAGE = 27 + 255 + 255 * 255
# The first page of a stream of sound: its flag, a position of 0, and the start of its one packet.
_OGG_START = b"OggS\0\2" + bytes(8)
_OGG_SOUND = (b"\1vorbis", b"OpusHead", b"\x7fFLAC", b"Speex")


class CutShortError(BadInputError):
    """The audio ends early, or else a read of it failed."""


def cut_short(declared: int, held: int, unit: str = "samples") -> CutShortError:
    return CutShortError(
        f"the audio is cut short: its header declares {declared} {unit}, but it holds {held}"
    )


def several_streams(form: str) -> BadInputError:
    return BadInputError(
        f"the {form} file has several streams, as when files are joined with cat, and only the "
        "first would be read; give each a file of its own, or decode them all into one FLAC or WAV"
    )


def check_sphere(view: ByteView, frames: int) -> None:
    found = _SPHERE_COUNT.search(view.read(0, 1024))
    if found and int(found[1]) > frames:
        raise cut_short(int(found[1]), frames)


def check_log(log: str) -> None:
    """libsndfile shortens AIFF, AU, CAF and W64 audio to fit the file, and only logs that."""
    for declared, held in _CORRECTED_SIZE.findall(log):
        # sox declares 0x7F000000 bytes when it writes AIFF to a pipe.
        if int(held) + 1 < int(declared) < 0x7F000000:
            raise cut_short(int(declared), int(held), "bytes")


def check_ogg(view: ByteView) -> None:
    """Ogg declares no length, but each page declares its own."""
    tail = view.read(max(0, view.size - _MAX_OGG_PAGE), _MAX_OGG_PAGE)
    page = tail[max(0, tail.rfind(b"OggS\0")) :]
    if page.startswith(b"OggS\0"):
        count = page[26] if len(page) > 26 else 0
        declared = 27 + count + sum(page[27 : 27 + count])
        if declared > len(page):
            raise cut_short(declared, len(page), "bytes in the last page")


def check_one_ogg_stream(view: ByteView) -> None:
    """Reject streams that follow each other or run side by side. libsndfile gives the first."""
    streams, at = 0, -1
    while (at := view.find(_OGG_START, at + 1)) >= 0:
        streams += view.read(at + 28, 8).startswith(_OGG_SOUND)
        if streams > 1:
            raise several_streams("Ogg")


def after_tags(view: ByteView) -> int:
    """Return where the ID3 tags at a file's start end."""
    at = 0
    while len(tag := view.read(at, 10)) == 10 and tag.startswith(b"ID3"):
        at += 10 + (tag[6] << 21 | tag[7] << 14 | tag[8] << 7 | tag[9])
    return at
