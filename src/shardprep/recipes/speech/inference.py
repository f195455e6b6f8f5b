"""One utterance in memory, through the steps that prepare datasets."""

import functools
import os
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from shardprep.errors import OptionError
from shardprep.interface import Sample
from shardprep.media.audio import Audio, read_audio, resample, to_mono
from shardprep.media.files import explain_fault
from shardprep.media.limits import Limits
from shardprep.recipes.speech import values
from shardprep.recipes.speech.encode import tokenizer_of
from shardprep.recipes.speech.finishing import Finisher
from shardprep.recipes.speech.recipe import Speech

_ONE_AT_A_TIME = threading.Lock()  # Servers call from many threads, and a tokenizer has state.


@functools.lru_cache(maxsize=4)
def _finisher(recipe: Speech) -> Finisher:
    return Finisher(recipe, tokenizer_of(recipe))


def sample_of(recipe: Speech, utterance_id: str, fields: Mapping[str, Any]) -> Sample:
    loaded = {name: _loaded(recipe, name, value) for name, value in fields.items()}
    with _ONE_AT_A_TIME:
        stored = _finisher(recipe)(utterance_id, loaded)
    return {name: values.restored(*entry, np.float32, np.int64) for name, entry in stored.items()}


def _loaded(recipe: Speech, name: str, value: Any) -> Any:
    if isinstance(value, os.PathLike):
        try:
            audio = read_audio(os.fspath(value), limits=Limits.of(recipe))
        except OSError as error:
            raise explain_fault(os.fspath(value), error) from error
    elif isinstance(value, tuple) and len(value) == 2 and np.ndim(value[0]):
        audio = Audio(np.ascontiguousarray(value[0]), int(value[1]))
        if not values.holds_floats(audio.samples.dtype):
            raise OptionError(f"{name} must hold floats or int16, not {audio.samples.dtype}.")
    else:
        return values.as_value(name, value)
    audio = to_mono(audio) if recipe.mono else audio
    return resample(audio, recipe.resample) if recipe.resample else audio
