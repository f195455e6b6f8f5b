"""What headers say of a recording's length. libsndfile hides that, or mixes it with guesses."""

import re

from shardprep.errors import BadInputError
from shardprep.media.audio.samples import AudioInfo
from shardprep.media.audio.span import Span

_SPHERE_COUNT = re.compile(rb"\nsample_count -i (\d{1,18})")
_CORRECTED_SIZE = re.compile(r"^ *(?:SSND|data|Data Size|riff) *: (\d+) \(should be (\d+)\)", re.M)
_MAX_OGG_PAGE = 27 + 255 + 255 * 255


class CutShortError(BadInputError):
    """The audio ends early, or else a read of it failed."""


def cut_short(declared: int, held: int, unit: str = "samples") -> CutShortError:
    return CutShortError(
        f"the audio is cut short: its header declares {declared} {unit}, but it holds {held}"
    )


def flac_info(head: bytes) -> AudioInfo | None:
    """What a plain FLAC file's first block says, if it gives a length."""
    if len(head) < 42 or head[:8] not in (b"fLaC\0\0\0\x22", b"fLaC\x80\0\0\x22"):
        return None
    fields = int.from_bytes(head[18:26], "big")
    rate, channels, bits = fields >> 44, (fields >> 41 & 7) + 1, (fields >> 36 & 31) + 1
    frames = fields & (1 << 36) - 1
    if not (rate and frames and bits in (8, 16, 24)):
        return None
    return AudioInfo(rate, channels, frames, 4 if bits == 24 else 2, True)


def check_sphere(span: Span, frames: int) -> None:
    found = _SPHERE_COUNT.search(span.read(0, 1024))
    if found and int(found[1]) > frames:
        raise cut_short(int(found[1]), frames)


def check_log(log: str) -> None:
    """libsndfile shortens AIFF, AU, CAF and W64 audio to fit the file, and only logs that."""
    for declared, held in _CORRECTED_SIZE.findall(log):
        # sox declares 0x7F000000 bytes when it writes AIFF to a pipe.
        if int(held) + 1 < int(declared) < 0x7F000000:
            raise cut_short(int(declared), int(held), "bytes")


def check_ogg(span: Span) -> None:
    """Ogg declares no length, but each page declares its own."""
    tail = span.read(max(0, span.size - _MAX_OGG_PAGE), _MAX_OGG_PAGE)
    page = tail[max(0, tail.rfind(b"OggS\0")) :]
    if page.startswith(b"OggS\0"):
        count = page[26] if len(page) > 26 else 0
        declared = 27 + count + sum(page[27 : 27 + count])
        if declared > len(page):
            raise cut_short(declared, len(page), "bytes in the last page")
