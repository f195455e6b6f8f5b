"""Decoded audio, and what a header says of it."""

from typing import NamedTuple

import numpy as np


class Audio(NamedTuple):
    """C-contiguous samples of shape (n,) or (n, channels). They may be read-only.

    Their type is the narrowest that is exact: int16 (meaning value / 32768), float32 or float64.
    """

    samples: np.ndarray
    rate: int


class AudioInfo(NamedTuple):
    rate: int
    channels: int
    frames: int  # An estimate: only decoding tells the length of some formats.
    sample_bytes: int  # Of one decoded sample of one channel.
    seekable: bool  # Whether reading a part gives exactly that slice of the whole.


def as_floats(samples: np.ndarray) -> np.ndarray:
    """The values that soundfile gives: int16 becomes float32, and floats stay as they are."""
    if samples.dtype != np.int16:
        return samples
    floats = samples.astype(np.float32)
    floats *= np.float32(1 / 32768)
    return floats


def shape_of(frames: int, channels: int) -> tuple[int, ...]:
    return (frames,) if channels == 1 else (frames, channels)
