"""Turn a segment's times into sample positions."""

import math
from typing import NamedTuple

import numpy as np

from shardprep.errors import BadInputError
from shardprep.media.audio.samples import Audio

MAX_OVERSHOOT_SECONDS = 0.5


class Segment(NamedTuple):
    """[start, end) in seconds. An end of -1 is the recording's; channels count from 0."""

    start: float
    end: float
    channel: int | None = None


def cut(audio: Audio, segment: Segment) -> Audio:
    """A segment of a recording. It may share the recording's memory."""
    start, stop = bounds(segment, audio.rate, len(audio.samples))
    return Audio(pick_channel(audio.samples[start:stop], segment), audio.rate)


def bounds(segment: Segment | None, rate: int, frames: int) -> tuple[int, int]:
    """The first frame and the one after the last. Times round to the nearest frame."""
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
