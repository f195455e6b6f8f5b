"""Decode the commonest FLACs, 16-bit mono or stereo, several times as fast as libsndfile.

The others are left to libsndfile, and checked here for what it would misread in silence.
"""

import re
from functools import cache
from typing import NamedTuple

import numpy as np

from shardprep import kernels
from shardprep.codecs.audio.lengths import after_tags, several_streams
from shardprep.codecs.audio.samples import Audio, AudioInfo, shape_of
from shardprep.codecs.views import ByteView
from shardprep.errors import BadInputError
from shardprep.interface.limits import Limits

# Beyond these, a false header or a huge file would cost memory that libsndfile does not take.
_MOST_SAMPLES_A_BYTE = 64
_LARGEST_FILE = 1 << 28
_LAST_KNOWN_BLOCK = 6
_STARTS = (b"fLaC\0\0\0\x22", b"fLaC\x80\0\0\x22")
_DEPTHS = (8, 16, 24)  # Those that libsndfile reads.
_NO_RATE_NAMED = 1  # What the kernel returns if every frame leaves the rate to the header.
_RATES = (0, 88200, 176400, 192000, 8000, 16000, 22050, 24000, 32000, 44100, 48000, 96000)
_SPELLED_RATES = {12: (1, 1000), 13: (2, 1), 14: (2, 10)}  # By code: its bytes, and their unit.
_SYNC = re.compile(rb"\xff[\xf8\xf9]")
_TAIL_BYTES = 1 << 16  # Enough for the last two frames of all but exotic files.


def flac_info(head: bytes) -> AudioInfo | None:
    """Return what a plain FLAC file's first block says, if it gives a length."""
    if len(head) < 42 or not head.startswith(_STARTS):
        return None
    rate, channels, bits, frames = _stream_info(head)
    if not (rate and frames and bits in _DEPTHS):
        return None
    return AudioInfo(rate, channels, frames, 4 if bits == 24 else 2, True)


def decode_plain_flac(view: ByteView, head: bytes, limits: Limits) -> Audio | None:
    """Return None for any other file or any doubt, so that libsndfile alone reports damage."""
    info = flac_info(head)
    if not (info and kernels.native and info.channels <= 2 and _stream_info(head)[2] == 16):
        return None
    if not info.frames * info.channels / _MOST_SAMPLES_A_BYTE <= view.size <= _LARGEST_FILE:
        return None
    limits.check_audio(info.frames, info.rate, info.channels)
    data = memoryview(view.read(0, view.size))
    samples = np.empty(shape_of(info.frames, info.channels), np.int16)
    largest_block = int.from_bytes(head[10:12], "big")
    rate = kernels.native.decode_flac(_frames_of(data), info.channels, largest_block, samples)
    return Audio(samples, info.rate) if rate in (info.rate, _NO_RATE_NAMED) else None


def check_depth(view: ByteView) -> None:
    """Reject a FLAC file whose depth libsndfile lacks. Any other file passes."""
    head = view.read(after_tags(view), 42)
    if len(head) == 42 and head.startswith(_STARTS):
        bits = _stream_info(head)[2]
        if bits not in _DEPTHS:
            raise BadInputError(
                f"{bits}-bit FLAC is not supported; convert it to 24-bit FLAC or to WAV"
            )


def check_frames(view: ByteView, *, whole: bool) -> None:
    """Reject a file that joins several, or in which a frame has another rate than the header.

    Unless `whole`, only the last frames are looked at, so that a segment stays cheap.
    """
    start = after_tags(view)
    if not (rate := _stream_info(view.read(start, 42))[0]):
        return
    if whole:
        data = bytes(_frames_of(memoryview(view.read(start, view.size))))
        if _STARTS[0] in data or _STARTS[1] in data:
            raise several_streams("FLAC")
    else:
        data = view.read(max(start, view.size - _TAIL_BYTES), _TAIL_BYTES)
    for found in _other_rate_pattern(rate).finditer(data):
        frame = _frame_at(data, found.start())
        if frame and frame.rate != rate and _is_whole_frame(data, found.start(), frame):
            raise BadInputError(
                f"the FLAC's sample rate changes from {rate} Hz to {frame.rate} Hz; "
                "convert it to one rate"
            )


def _stream_info(head: bytes) -> tuple[int, int, int, int]:
    """Return the rate, the channels, the bits and the length that a file's first block gives."""
    fields = int.from_bytes(head[18:26], "big")
    return fields >> 44, (fields >> 41 & 7) + 1, (fields >> 36 & 31) + 1, fields & (1 << 36) - 1


def _frames_of(data: memoryview) -> memoryview:
    """Return what follows the blocks of metadata, or nothing if one is of an unknown type."""
    offset, is_last = 4, 0
    while offset < len(data) and not is_last:
        is_last, kind = divmod(data[offset], 128)
        if kind > _LAST_KNOWN_BLOCK:
            return data[:0]
        offset += 4 + int.from_bytes(data[offset + 1 : offset + 4], "big")
    return data[offset:]


class _Frame(NamedTuple):
    """What a frame's header says (RFC 9639, section 9.1)."""

    rate: int  # 0 if it is the file's.
    number: int
    next_number: int


@cache
def _other_rate_pattern(rate: int) -> re.Pattern[bytes]:
    """Match the start of a frame's header, unless its code of a rate plainly means this one."""
    own = _RATES.index(rate) if rate in _RATES else 0
    others = bytes(codes for codes in range(16, 256) if codes & 15 not in (0, own, 15))
    return re.compile(_SYNC.pattern + b"[" + re.escape(others) + b"]")


def _frame_at(data: bytes, start: int) -> _Frame | None:
    """Return the header that starts here, if it is valid."""
    head = data[start : start + 16].ljust(16, b"\0")
    size_code, rate_code = divmod(head[2], 16)
    ones = 8 - (head[4] ^ 0xFF).bit_length()  # The number is coded as in UTF-8.
    if not size_code or rate_code == 15 or head[3] & 1 or ones in (1, 8):
        return None
    number, at = head[4] & 0x7F >> ones, 4 + max(ones, 1)
    for byte in head[5:at]:
        number = number << 6 | byte & 63
    size = 192 if size_code == 1 else 144 << size_code if size_code < 6 else 1 << size_code
    if width := {6: 1, 7: 2}.get(size_code, 0):
        size, at = int.from_bytes(head[at : at + width], "big") + 1, at + width
    width, unit = _SPELLED_RATES.get(rate_code, (0, 0))
    rate = unit * int.from_bytes(head[at : at + width], "big") if width else _RATES[rate_code]
    if _crc(head[: at + width + 1], 8, 0x07):
        return None
    return _Frame(rate, number, number + (size if head[1] & 1 else 1))


def _is_whole_frame(data: bytes, start: int, frame: _Frame) -> bool:
    """Tell a frame from samples that look like a header, by its successor and its checksum."""
    end = len(data)
    for found in _SYNC.finditer(data, start + 2):
        if following := _frame_at(data, found.start()):
            if following.number != frame.next_number:
                return False
            end = found.start()
            break
    return not _crc(data[start:end], 16, 0x8005)


def _crc(data: bytes, width: int, polynomial: int) -> int:
    table, mask, crc = _crc_table(width, polynomial), (1 << width) - 1, 0
    for byte in data:
        crc = crc << 8 & mask ^ table[crc >> width - 8 ^ byte]
    return crc


@cache
def _crc_table(width: int, polynomial: int) -> list[int]:
    table = [byte << width - 8 for byte in range(256)]
    for _ in range(8):
        table = [crc << 1 ^ (1 << width | polynomial if crc >> width - 1 else 0) for crc in table]
    return table
