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


def check_mp3(span: Span, rate: int, expected: int, decoded: int) -> None:
    at = 0
    while len(tag := span.read(at, 10)) == 10 and tag.startswith(b"ID3"):
        at += 10 + (tag[6] << 21 | tag[7] << 14 | tag[8] << 7 | tag[9])
    found = _FRAME_COUNT.search(span.read(at, 64))
    if found and found[1][0] & 1 and any(found[2]):
        if decoded < expected:
            raise cut_short(expected, decoded)
    elif decoded == expected:
        # Decoding stopped at the guess, which is far too low if the first frame is a large one.
        frame = 1152 if rate >= 32000 else 576
        held = frame * _count_frames(span.read(at, span.size), rate, frame)
        if held > decoded + 4 * frame:
            raise BadInputError(
                f"the MP3 declares no length, so only {decoded} of its {held} samples "
                "can be decoded; convert it to FLAC or WAV"
            )


def _count_frames(data: bytes, rate: int, frame: int) -> int:
    at = count = 0
    while at + 4 <= len(data) and data[at] == 0xFF and data[at + 1] & 0xE6 == 0xE2:
        kilobits = _KILOBITS[frame][data[at + 2] >> 4]
        if not kilobits:
            break
        at += 125 * frame * kilobits // rate + (data[at + 2] >> 1 & 1)
        count += 1
    return count
