"""From an RTTM file's times to positions in an utterance's audio."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardprep.errors import BadInputError
from shardprep.recipes.speech.sources.turns import Turns


class Clock(NamedTuple):
    """An utterance's first audio field, as it was decoded and after resampling."""

    source_rate: int
    source_frames: int
    rate: int
    frames: int


def place_turns(entry: dict[str, Any], clock: Clock | None) -> Turns:
    """`entry` has a length in ESPnet's dialect, and an offset in seconds for a segment."""
    turns = np.array(entry["turns"], np.float64).reshape(-1, 3)
    place = _from_seconds if entry["length"] is None else _from_samples
    edges, length = place(turns[:, :2], entry, clock)
    spans = np.column_stack([edges.clip(0, length), turns[:, 2]]).astype(np.int64)
    return Turns(length, entry["speakers"], spans[spans[:, 0] < spans[:, 1]])


def _first_frame(entry: dict[str, Any], rate: int) -> int:
    """Halves round up, as they do when the audio is cut."""
    return math.floor(float(entry["offset"]) * rate + 0.5)


def _from_seconds(
    times: NDArray[np.float64], entry: dict[str, Any], clock: Clock | None
) -> tuple[NDArray[np.float64], int]:
    if clock is None:
        raise BadInputError("its turns are in seconds, and it has no audio to give them a rate")
    edges = np.rint(times * clock.rate).cumsum(axis=1)
    if "offset" in entry:
        edges -= _first_frame(entry, clock.rate)
    elif edges[:, 0].min() >= clock.frames:
        raise BadInputError(
            f"its first turn starts at {times[:, 0].min():g} s, but its audio ends at "
            f"{clock.frames / clock.rate:g} s"
        )
    return edges, clock.frames


def _from_samples(
    times: NDArray[np.float64], entry: dict[str, Any], clock: Clock | None
) -> tuple[NDArray[np.float64], int]:
    length = entry["length"]
    edges = np.minimum(np.trunc(times) + np.array([0, 1]), length)  # The end is inclusive.
    if clock is None:
        return edges, length
    if "offset" in entry:
        edges -= _first_frame(entry, clock.source_rate)
        length = clock.source_frames
    scale = clock.rate / clock.source_rate
    # A resampler rounds the length its own way, and turns must stay as long as their audio.
    scaled_length = clock.frames if length == clock.source_frames else round(length * scale)
    return np.where(edges >= length, scaled_length, np.rint(edges * scale)), scaled_length
