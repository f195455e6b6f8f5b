"""Each field of an utterance, as what it is."""

from collections.abc import Iterator

import numpy as np

from shardprep.interface import Facts
from shardprep.interface.preview import (
    HeatMap,
    Numbers,
    Panel,
    Sound,
    SpeakerTurns,
    StoredSample,
    Text,
    Tokens,
)
from shardprep.recipes.speech.values import FULL_SCALE, Array, holds_floats

_MOST_CHANNELS = 8  # --preprocess may have made features of a field that was audio.


def preview(facts: Facts, sample: StoredSample) -> Iterator[Panel]:
    for name, kind, member in facts["fields"]:
        if kind == "text":
            yield Text(name, sample.members["json"]["texts"][name])
        elif kind == "turns":
            packed = sample.members[member]
            yield SpeakerTurns(name, packed.item(0, 0), packed.item(0, 1), packed[1:])
        else:
            yield _array(facts, name, sample.members[member])


def _array(facts: Facts, name: str, array: Array) -> Panel:
    if name in facts.get("tokenized", ()):
        return Tokens(name, array)
    unit = 1 / float(FULL_SCALE) if array.dtype == np.int16 else 1.0
    if not holds_floats(array.dtype) or array.ndim > 2 or not array.size:
        return Numbers(name, array, unit)
    rate = facts["sample_rates"].get(name)
    reshaped = "preprocess_module" in facts and array[0].size > _MOST_CHANNELS
    if rate and not reshaped:
        return Sound(name, array, rate)
    return HeatMap(name, array, unit) if array.ndim == 2 else Numbers(name, array, unit)
