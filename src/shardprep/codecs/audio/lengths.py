"""Noticing audio that is cut short. libsndfile hides that, or mixes it with guesses."""

import re

from shardprep.codecs.views import ByteView
from shardprep.errors import BadInputError

_SPHERE_COUNT = re.compile(rb"\nsample_count -i (\d{1,18})")
_CORRECTED_SIZE = re.compile(r"^ *(?:SSND|data|Data Size|riff) *: (\d+) \(should be (\d+)\)", re.M)
_MAX_OGG_PAGE = 27 + 255 + 255 * 255
_FRAME_COUNT = re.compile(rb"(?:Xing|Info)\0\0\0(.)(....)", re.S)
_KILOBITS = {  # By the samples in a Layer III frame, and then by the header's index.
    1152: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    576: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
}


class CutShortError(BadInputError):
    """The audio ends early, or else a read of it failed."""


def cut_short(declared: int, held: int, unit: str = "samples") -> CutShortError:
    return CutShortError(
        f"the audio is cut short: its header declares {declared} {unit}, but it holds {held}"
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


def declares_length(view: ByteView) -> bool:
    found = _FRAME_COUNT.search(view.read(_after_tags(view), 64))
    return bool(found and found[1][0] & 1 and any(found[2]))


def check_mp3(view: ByteView, rate: int, expected: int, decoded: int) -> None:
    """Check the decoded length of an MP3, which libsndfile guesses if no header declares it."""
    if declares_length(view):
        if decoded < expected:
            raise cut_short(expected, decoded)
        return
    frame, data = 1152 if rate >= 32000 else 576, view.read(_after_tags(view), view.size)
    count, last, end = _walk_frames(data, rate, frame)
    # Decoding stops at the guess, which is far too low if the first frame is a large one.
    if decoded == expected and frame * count > decoded + 4 * frame:
        raise BadInputError(
            f"the MP3 declares no length, so only {decoded} of its {frame * count} samples "
            "can be decoded; convert it to FLAC or WAV"
        )
    if end > len(data):
        raise cut_short(end - last, len(data) - last, "bytes in the last frame")


def _after_tags(view: ByteView) -> int:
    at = 0
    while len(tag := view.read(at, 10)) == 10 and tag.startswith(b"ID3"):
        at += 10 + (tag[6] << 21 | tag[7] << 14 | tag[8] << 7 | tag[9])
    return at


def _walk_frames(data: bytes, rate: int, frame: int) -> tuple[int, int, int]:
    """Return how many frames there are, and where the last starts and should end."""
    at = last = count = 0
    while at + 3 <= len(data) and data[at] == 0xFF and data[at + 1] & 0xE6 == 0xE2:
        kilobits = _KILOBITS[frame][data[at + 2] >> 4]
        if not kilobits:
            break
        last, at = at, at + 125 * frame * kilobits // rate + (data[at + 2] >> 1 & 1)
        count += 1
    return count, last, at
