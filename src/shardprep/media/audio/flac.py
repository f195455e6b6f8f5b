"""The commonest FLACs, 16-bit mono or stereo, several times as fast as libsndfile."""

import numpy as np

from shardprep import kernels
from shardprep.interface.limits import Limits
from shardprep.media.audio.lengths import flac_info
from shardprep.media.audio.samples import Audio, shape_of
from shardprep.media.audio.span import Span

# Beyond these, a false header or a huge file would cost memory that libsndfile does not take.
_MOST_SAMPLES_A_BYTE = 64
_LARGEST_FILE = 1 << 28
_LAST_KNOWN_BLOCK = 6


def decode_plain_flac(span: Span, head: bytes, limits: Limits) -> Audio | None:
    """None for any other file, and for any doubt, so that libsndfile alone says what is damaged."""
    info = flac_info(head)
    if not (info and kernels.native and info.channels <= 2 and _is_16_bit(head)):
        return None
    if not info.frames * info.channels / _MOST_SAMPLES_A_BYTE <= span.size <= _LARGEST_FILE:
        return None
    limits.check_audio(info.frames, info.rate, info.channels)
    data = memoryview(span.read(0, span.size))
    samples = np.empty(shape_of(info.frames, info.channels), np.int16)
    largest_block = int.from_bytes(head[10:12], "big")
    sound = kernels.native.decode_flac(_frames_of(data), info.channels, largest_block, samples)
    return Audio(samples, info.rate) if sound else None


def _is_16_bit(head: bytes) -> bool:
    return int.from_bytes(head[20:22], "big") >> 4 & 31 == 15


def _frames_of(data: memoryview) -> memoryview:
    """What follows the blocks of metadata, or nothing if one is of an unknown type."""
    offset, is_last = 4, 0
    while offset < len(data) and not is_last:
        is_last, kind = divmod(data[offset], 128)
        if kind > _LAST_KNOWN_BLOCK:
            return data[:0]
        offset += 4 + int.from_bytes(data[offset + 1 : offset + 4], "big")
    return data[offset:]
