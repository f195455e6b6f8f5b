"""One utterance in memory, through the steps that prepare datasets."""

import functools
import os
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from shardprep.errors import BadInputError, OptionError
from shardprep.interface import Sample
from shardprep.interface.limits import Limits
from shardprep.media.audio import Audio, read_audio, resample, to_mono
from shardprep.recipes.speech import values
from shardprep.recipes.speech.encode import tokenizer_of
from shardprep.recipes.speech.finishing import Finisher
from shardprep.recipes.speech.recipe import Speech
from shardprep.sources.stamps import explain_fault
from shardprep.storage import redact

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
    rate = recipe.dataset_rates.get(name)
    if isinstance(value, os.PathLike) or (rate and isinstance(value, str)):
        audio = _from_file(os.fspath(value), Limits.of(recipe))
    elif isinstance(value, tuple) and len(value) == 2 and np.ndim(value[0]):
        audio = _from_samples(name, value[0], int(value[1]))
    elif rate:
        audio = _from_samples(name, values.as_value(name, value), rate)
    else:
        return values.as_value(name, value)
    if rate and audio.rate != rate and not recipe.resample:
        raise OptionError(
            f"{name} is {audio.rate} Hz, but the dataset's is {rate} Hz.\n"
            f"Resample it first, or use dataclasses.replace(dataset.recipe, resample={rate})."
        )
    audio = to_mono(audio) if recipe.mono else audio
    return resample(audio, recipe.resample) if recipe.resample else audio


def _from_file(path: str, limits: Limits) -> Audio:
    try:
        return read_audio(path, limits=limits)
    except BadInputError as error:
        raise BadInputError(f"{redact(path)}: {error}") from None
    except OSError as error:
        raise explain_fault(path, error) from error


def _from_samples(name: str, given: Any, rate: int) -> Audio:
    samples = np.asarray(given)
    if not values.holds_floats(samples.dtype):
        raise OptionError(f"{name} must hold floats or int16, not {samples.dtype}.")
    if samples.ndim > 2 or (samples.ndim == 2 and not 0 < samples.shape[1] <= len(samples)):
        raise OptionError(
            f"{name} has the shape {samples.shape}, but audio is (frames,) or (frames, channels).\n"
            "Give one utterance with its channels last, as samples.T does."
        )
    if samples.shape[1:] == (1,):
        samples = samples[:, 0]  # As a file of one channel is read.
    return Audio(np.ascontiguousarray(samples), rate)
