"""Decoded audio, what a header says of it, and the cutting of segments from it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from shardprep.codecs.shared import Spool
from shardprep.errors import BadInputError

MAX_OVERSHOOT_SECONDS = 0.5


class Audio(NamedTuple):
    """The samples are C-contiguous, of shape (n,) or (n, channels). They may be read-only.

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


class Segment(NamedTuple):
    """It spans [start, end) in seconds. An end of -1 is the recording's; channels count from 0."""

    start: float
    end: float
    channel: int | None = None


def as_floats(samples: np.ndarray) -> np.ndarray:
    """Return what soundfile would give: int16 becomes float32, and floats stay as they are."""
    if samples.dtype != np.int16:
        return samples
    floats = samples.astype(np.float32)
    floats *= np.float32(1 / 32768)
    return floats


def shape_of(frames: int, channels: int) -> tuple[int, ...]:
    return (frames,) if channels == 1 else (frames, channels)


def cut(audio: Audio, segment: Segment) -> Audio:
    """Return a segment of a recording. It may share the recording's memory."""
    start, stop = bounds(segment, audio.rate, len(audio.samples))
    return Audio(pick_channel(audio.samples[start:stop], segment), audio.rate)


def cut_shared(
    spool: Spool, key: str, decode: Callable[[], Audio], segment: Segment | None, uses: int
) -> Audio:
    """Return one of a recording's `uses` segments. Only the first caller runs `decode`."""
    samples, rate = spool.use(key, decode, uses, lambda rate, frames: bounds(segment, rate, frames))
    return Audio(pick_channel(samples, segment), rate)


def bounds(segment: Segment | None, rate: int, frames: int) -> tuple[int, int]:
    """Return the first frame and the one after the last. Times round to the nearest frame."""
    if segment is None:
        return 0, frames
    start, end, _ = segment
    name = f"the segment from {start:.10g} s to " + ("the end" if end == -1 else f"{end:.10g} s")
    if not (math.isfinite(start * rate) and math.isfinite(end * rate)):
        raise BadInputError(f"{name} has a time that is not finite")
    if start < 0:
        raise BadInputError(f"{name} starts before the recording")
    if end < start and end != -1:
        raise BadInputError(f"{name} ends before it starts")
    first = math.floor(start * rate + 0.5)
    stop = frames if end == -1 else math.floor(end * rate + 0.5)
    if first >= frames or stop - frames >= MAX_OVERSHOOT_SECONDS * rate:
        verb = "starts" if first >= frames else "ends"
        raise BadInputError(f"{name} {verb} beyond the recording, which lasts {frames / rate:g} s")
    if stop == first:
        raise BadInputError(f"{name} is empty")
    return first, min(stop, frames)


def pick_channel(samples: np.ndarray, segment: Segment | None) -> np.ndarray:
    if segment is not None and segment.channel is not None:
        channels = 1 if samples.ndim == 1 else samples.shape[1]
        if not 0 <= segment.channel < channels:
            raise BadInputError(
                f"the segment asks for channel {segment.channel}, "
                f"but the recording has {channels}, numbered from 0"
            )
        if samples.ndim == 2:
            samples = samples[:, segment.channel]
    return np.ascontiguousarray(samples)
