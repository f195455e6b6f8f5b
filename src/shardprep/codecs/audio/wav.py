"""Find the samples in a WAV file, which libsndfile gets wrong for pipes and cut files."""

import re
import struct
import sys
from typing import NamedTuple

from shardprep.codecs.audio.lengths import cut_short, several_streams
from shardprep.codecs.views import ByteView
from shardprep.errors import BadInputError
from shardprep.interface.limits import Limits

_PCM, _FLOAT, _A_LAW, _MU_LAW, _EXTENSIBLE = 1, 3, 6, 7, 0xFFFE
_GUID_TAIL = bytes.fromhex("000000001000800000aa00389b71")
_WAV_START = re.compile(rb"\0?(?:RIFF|RIFX|RF64)....WAVE", re.S)  # Perhaps after a byte of padding.
_MAX_CHANNELS = 1024
_MAX_CHUNKS = 1000
_DECODED_BYTES = {
    (_PCM, 8): 2,
    (_PCM, 16): 2,
    (_PCM, 24): 4,
    (_PCM, 32): 8,
    (_FLOAT, 32): 4,
    (_FLOAT, 64): 8,
    (_A_LAW, 8): 2,
    (_MU_LAW, 8): 2,
}


class Wav(NamedTuple):
    rate: int
    channels: int
    frames: int
    sample_bytes: int  # Once decoded; 0 if the encoding is one that only libsndfile knows.
    is_int16: bool  # Whether the stored bytes are the samples.
    offset: int
    unsized: bool  # The header says 0 bytes, and libsndfile would believe it.
    block: int  # The stored bytes of a frame, if `sample_bytes` is known.


def is_placeholder(size: int) -> bool:
    """Return whether programs write this for a size when they cannot seek back to fill it in."""
    return size == 0 or 0x7FFF0000 <= size <= 0x80000100 or 0xFFFF0000 <= size <= 0xFFFFFFFF


def parse_wav(view: ByteView, head: bytes) -> Wav | None:
    """Return the layout, or None to leave the verdict to libsndfile. A cut file is rejected."""
    magic = head[:4]
    if magic not in (b"RIFF", b"RIFX", b"RF64") or head[8:12] != b"WAVE":
        return None
    order = ">" if magic == b"RIFX" else "<"
    at, form, long_size = 12, b"", 0
    for _ in range(_MAX_CHUNKS):
        chunk = head[at : at + 48] if at + 48 <= len(head) else view.read(at, 48)
        if len(chunk) < 8:
            return None
        name, size = struct.unpack_from(order + "4sI", chunk)
        at += 8
        if name == b"data":
            break
        if name == b"fmt ":
            form = chunk[8 : 8 + size]
        elif name == b"ds64":
            long_size = int.from_bytes(chunk[16:24], "little")
        at += size + size % 2
    if name != b"data" or len(form) < 16:
        return None

    encoding, channels, rate, _, block, bits = struct.unpack_from(order + "HHIIHH", form)
    if not (0 < channels <= _MAX_CHANNELS and 0 < rate < 1 << 31 and block):
        return None
    if encoding == _EXTENSIBLE and form[26:] == _GUID_TAIL:
        encoding = int.from_bytes(form[24:26], "little")
    sample_bytes = _DECODED_BYTES.get((encoding, bits), 0) if 8 * block == channels * bits else 0

    held = view.size - at
    if magic == b"RF64" and size == 0xFFFFFFFF and long_size:
        size = long_size
    unsized = size == 0 and not _only_tags_follow(view, at)
    if unsized or (is_placeholder(size) and (size > held or _runs_on(view, at + size))):
        size = held
    elif size > held and not sample_bytes:
        raise cut_short(size, held, "bytes of audio")
    elif size // block > held // block:
        raise cut_short(size // block, held // block)
    is_int16 = (encoding, bits, sample_bytes, order) == (_PCM, 16, 2, "<")
    return Wav(rate, channels, size // block, sample_bytes, is_int16, at, unsized, block)


def check_one_wav(view: ByteView, head: bytes) -> None:
    """Reject a WAV file after whose declared end another begins."""
    end = 8 + int.from_bytes(head[4:8], "big" if head.startswith(b"RIFX") else "little")
    if _WAV_START.match(view.read(end, 13)):
        raise several_streams("WAV")


def with_sizes(view: ByteView, wav: Wav) -> ByteView:
    """Return a copy of a file from a pipe, with the sizes that its writer could not fill in."""
    header = bytearray(view.read(0, wav.offset))
    field = ">I" if header.startswith(b"RIFX") else "<I"
    struct.pack_into(field, header, 4, min(view.size - 8, 0xFFFFFFFF))
    struct.pack_into(field, header, wav.offset - 4, min(view.size - wav.offset, 0xFFFFFFFF))
    return ByteView.of(bytes(header) + view.read(wav.offset, view.size))


def check_piped_size(limits: Limits, head: bytes, size: int) -> None:
    """Reject a command's output, which starts with `head`, once it has outgrown the limits."""
    wav = parse_wav(ByteView(head, 0, sys.maxsize), head)  # The rest is still to come.
    if wav and wav.sample_bytes:
        limits.check_audio(size // wav.block, wav.rate, wav.channels)
    elif size > (most := 2 * limits.max_array_values):
        raise BadInputError(
            f"the command printed more than {most:,} bytes; raise --max-array-values to accept it"
        )


def _only_tags_follow(view: ByteView, at: int) -> bool:
    return view.read(at, 4) in (b"", b"LIST", b"id3 ", b"ID3 ", b"cue ", b"JUNK", b"bext", b"iXML")


def _runs_on(view: ByteView, end: int) -> bool:
    """Return whether a pipe wrote more than its placeholder of 2 or 4 GiB says."""
    return not _only_tags_follow(view, end + end % 2)
