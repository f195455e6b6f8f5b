"""Check an MP3's decoded length, which libsndfile guesses when no header declares it."""

import re

from shardprep.errors import BadInputError
from shardprep.media.audio.lengths import cut_short
from shardprep.media.audio.span import Span

_FRAME_COUNT = re.compile(rb"(?:Xing|Info)\0\0\0(.)(....)", re.S)
_KILOBITS = {  # By the samples in a Layer III frame, and then by the header's index.
    1152: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    576: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
}


def declares_length(span: Span) -> bool:
    found = _FRAME_COUNT.search(span.read(_after_tags(span), 64))
    return bool(found and found[1][0] & 1 and any(found[2]))


def check_mp3(span: Span, rate: int, expected: int, decoded: int) -> None:
    if declares_length(span):
        if decoded < expected:
            raise cut_short(expected, decoded)
        return
    frame, data = 1152 if rate >= 32000 else 576, span.read(_after_tags(span), span.size)
    count, last, end = _walk_frames(data, rate, frame)
    # Decoding stops at the guess, which is far too low if the first frame is a large one.
    if decoded == expected and frame * count > decoded + 4 * frame:
        raise BadInputError(
            f"the MP3 declares no length, so only {decoded} of its {frame * count} samples "
            "can be decoded; convert it to FLAC or WAV"
        )
    if end > len(data):
        raise cut_short(end - last, len(data) - last, "bytes in the last frame")


def _after_tags(span: Span) -> int:
    at = 0
    while len(tag := span.read(at, 10)) == 10 and tag.startswith(b"ID3"):
        at += 10 + (tag[6] << 21 | tag[7] << 14 | tag[8] << 7 | tag[9])
    return at


def _walk_frames(data: bytes, rate: int, frame: int) -> tuple[int, int, int]:
    """How many there are, and where the last starts and should end."""
    at = last = count = 0
    while at + 3 <= len(data) and data[at] == 0xFF and data[at + 1] & 0xE6 == 0xE2:
        kilobits = _KILOBITS[frame][data[at + 2] >> 4]
        if not kilobits:
            break
        last, at = at, at + 125 * frame * kilobits // rate + (data[at + 2] >> 1 & 1)
        count += 1
    return count, last, at
