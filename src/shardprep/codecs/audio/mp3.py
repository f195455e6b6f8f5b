"""Count an MP3's frames, to notice a file that is cut short or that joins several."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from shardprep.codecs.audio.lengths import after_tags, cut_short, several_streams
from shardprep.codecs.audio.samples import AudioInfo
from shardprep.codecs.views import ByteView
from shardprep.errors import BadInputError

_XING = re.compile(rb"(?:Xing|Info)\0\0\0(.)(....)(....)?", re.S)
_LAYER_III = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]..", re.S)
_RATES = {3: (44100, 48000, 32000, 0), 2: (22050, 24000, 16000, 0), 0: (11025, 12000, 8000, 0)}
_KILOBITS = {  # By the samples in a frame, and then by the header's index.
    1152: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    576: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
}
_FEWEST_FRAMES = 4  # Fewer in a row may be chance, as in a cover picture.
_ID3V1_BYTES = 128


class _Run(NamedTuple):
    """Frames of one form, with nothing between them."""

    start: int
    rate: int
    is_mono: bool
    frames: int
    last: int  # Where its last frame starts.
    end: int  # Where that frame should end.


def mp3_info(view: ByteView) -> AudioInfo | None:
    """Return what an MP3's first frame says, if one follows its tags. The length is an estimate."""
    start = after_tags(view)
    head = view.read(start, 64)
    if not _LAYER_III.match(head) or not (run := _run_at(head, 0)).frames:
        return None
    size = view.size - start
    frames = min(_declared(head)[0] or size * run.frames // run.end or 1, size)
    return AudioInfo(run.rate, 1 if run.is_mono else 2, frames * _frame_samples(run.rate), 4, False)


def declares_length(view: ByteView) -> bool:
    return bool(_declared(view.read(after_tags(view), 64))[0])


def check_mp3(view: ByteView, expected: int, decoded: int) -> None:
    """Check the decoded length of an MP3, which libsndfile guesses if no header declares it."""
    start = after_tags(view)
    frames, size = _declared(view.read(start, 64))
    if frames and decoded < expected:
        raise cut_short(expected, decoded)
    if frames and view.size - start <= size + _ID3V1_BYTES:
        return
    data = view.read(start, view.size)
    if not (runs := list(_runs(data))):
        return
    first, held = runs[0], sum(run.frames for run in runs)
    frames, _ = _declared(data[first.start : first.start + 64])
    # The decoder stops where the first header says, and at a frame of another form.
    if len({(run.rate, run.is_mono) for run in runs}) > 1 or 0 < frames <= held - _FEWEST_FRAMES:
        raise several_streams("MP3")
    if frames:
        return
    # Decoding stops at the guess, which is far too low if the first frame is a large one.
    each = _frame_samples(first.rate)
    if (decoded == expected or len(runs) > 1) and each * held > decoded + 4 * each:
        raise BadInputError(
            f"the MP3 declares no length, so only {decoded} of its {each * held} samples "
            "can be decoded; convert it to FLAC or WAV"
        )
    if not first.start and first.end > len(data):
        raise cut_short(first.end - first.last, len(data) - first.last, "bytes in the last frame")


def _declared(first_frame: bytes) -> tuple[int, int]:
    """Return the frames and the bytes that a Xing header declares. Either may be 0, for unknown."""
    found = _XING.search(first_frame)
    if not (found and found[1][0] & 1):
        return 0, 0
    size = found[3] if found[1][0] & 2 and found[3] else b""
    return int.from_bytes(found[2], "big"), int.from_bytes(size, "big")


def _frame_samples(rate: int) -> int:
    return 1152 if rate >= 32000 else 576


def _runs(data: bytes) -> Iterator[_Run]:
    """Find the Layer III frames, whatever tags or damage lie between them."""
    at = 0
    while found := _LAYER_III.search(data, at):
        run = _run_at(data, found.start())
        if run.frames >= (_FEWEST_FRAMES if run.start else 1):
            yield run
            at = run.end
        else:
            at = run.start + 1


def _run_at(data: bytes, start: int) -> _Run:
    version, rate_bits, is_mono = data[start + 1] | 1, data[start + 2] & 12, data[start + 3] >= 0xC0
    rate = _RATES[version >> 3 & 3][rate_bits >> 2]
    each = _frame_samples(rate)
    at, last, frames, size = start, start, 0, len(data)
    while rate and at + 3 <= size and data[at] == 0xFF and data[at + 1] | 1 == version:
        kilobits = _KILOBITS[each][(flags := data[at + 2]) >> 4]
        if not kilobits or flags & 12 != rate_bits:
            break
        if at + 3 < size and (data[at + 3] >= 0xC0) != is_mono:
            break
        last, at = at, at + 125 * each * kilobits // rate + (flags >> 1 & 1)
        frames += 1
    return _Run(start, rate, is_mono, frames, last, at)
