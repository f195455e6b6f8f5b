"""Decode the commonest FLACs, 16-bit mono or stereo, several times as fast as libsndfile."""

import numpy as np

from shardprep import kernels
from shardprep.codecs.audio.samples import Audio, AudioInfo, shape_of
from shardprep.codecs.views import ByteView
from shardprep.interface.limits import Limits

# Beyond these, a false header or a huge file would cost memory that libsndfile does not take.
_MOST_SAMPLES_A_BYTE = 64
_LARGEST_FILE = 1 << 28
_LAST_KNOWN_BLOCK = 6


def flac_info(head: bytes) -> AudioInfo | None:
    """Return what a plain FLAC file's first block says, if it gives a length."""
    if len(head) < 42 or head[:8] not in (b"fLaC\0\0\0\x22", b"fLaC\x80\0\0\x22"):
        return None
    fields = int.from_bytes(head[18:26], "big")
    rate, channels, bits = fields >> 44, (fields >> 41 & 7) + 1, (fields >> 36 & 31) + 1
    frames = fields & (1 << 36) - 1
    if not (rate and frames and bits in (8, 16, 24)):
        return None
    return AudioInfo(rate, channels, frames, 4 if bits == 24 else 2, True)


def decode_plain_flac(view: ByteView, head: bytes, limits: Limits) -> Audio | None:
    """Return None for any other file or any doubt, so that libsndfile alone reports damage."""
    info = flac_info(head)
    if not (info and kernels.native and info.channels <= 2 and _is_16_bit(head)):
        return None
    if not info.frames * info.channels / _MOST_SAMPLES_A_BYTE <= view.size <= _LARGEST_FILE:
        return None
    limits.check_audio(info.frames, info.rate, info.channels)
    data = memoryview(view.read(0, view.size))
    samples = np.empty(shape_of(info.frames, info.channels), np.int16)
    largest_block = int.from_bytes(head[10:12], "big")
    sound = kernels.native.decode_flac(_frames_of(data), info.channels, largest_block, samples)
    return Audio(samples, info.rate) if sound else None


def _is_16_bit(head: bytes) -> bool:
    return int.from_bytes(head[20:22], "big") >> 4 & 31 == 15


def _frames_of(data: memoryview) -> memoryview:
    """Return what follows the blocks of metadata, or nothing if one is of an unknown type."""
    offset, is_last = 4, 0
    while offset < len(data) and not is_last:
        is_last, kind = divmod(data[offset], 128)
        if kind > _LAST_KNOWN_BLOCK:
            return data[:0]
        offset += 4 + int.from_bytes(data[offset + 1 : offset + 4], "big")
    return data[offset:]
