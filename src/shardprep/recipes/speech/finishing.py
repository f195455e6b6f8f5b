"""From an utterance's loaded values to the ones to store: the user's function, then tokens."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shardprep.errors import BadInputError, JobError
from shardprep.media.audio import Audio, as_floats
from shardprep.media.text import TextEncoder, TokenizerSpec
from shardprep.recipes.speech import values
from shardprep.recipes.speech.fields import Kind
from shardprep.recipes.speech.recipe import Speech
from shardprep.recipes.speech.sources.turns import Turns
from shardprep.recipes.speech.user_function import import_function, name_of

Stored = dict[str, tuple[Kind, Any]]

_CACHE_BYTES = 32_000_000
_ALL_TOKENS = 2**31 - 2


class Finisher:
    def __init__(self, recipe: Speech, tokenizer: TokenizerSpec | None) -> None:
        self._recipe = recipe
        function = recipe.preprocess_function
        self._function = import_function(name_of(function)) if function else None
        self._tokens = TextEncoder(tokenizer, _CACHE_BYTES) if tokenizer else None
        self.tokenized: set[str] = set()
        """The fields that it has turned into ids so far."""

    def __call__(self, utterance_id: str, loaded: Mapping[str, Any]) -> Stored:
        if self._function:
            given = {name: _for_user(value) for name, value in loaded.items()}
            returned = self._function(utterance_id, given)
            if not isinstance(returned, Mapping) or not returned:
                raise JobError(
                    f"--preprocess returned {type(returned).__name__} for {utterance_id}.\n"
                    "It must return a dict of arrays and strings."
                )
            loaded = {
                name: _from_user(name, value, loaded.get(name)) for name, value in returned.items()
            }
        return {name: self._stored(name, value) for name, value in loaded.items()}

    def tokenizes(self, name: str) -> bool:
        chosen = self._recipe.tokenize
        return self._tokens is not None and (name in chosen if chosen else name != "speaker")

    def _stored(self, name: str, value: Any) -> tuple[Kind, Any]:
        if isinstance(value, Turns):
            return "turns", values.pack_turns(*value)
        if isinstance(value, Audio):
            value = value.samples
            if value.dtype == np.int16:
                return "array", value
        elif isinstance(value, str):
            if not (self._tokens and self.tokenizes(name)):
                return "text", value
            self.tokenized.add(name)
            value = self._tokens.encode([value.encode()], _ALL_TOKENS)[0]
        try:
            return "array", values.narrowed(np.atleast_1d(value))
        except BadInputError as error:
            raise BadInputError(f"{name}: {error}") from None


def _for_user(value: Any) -> Any:
    if isinstance(value, Audio):
        return np.array(as_floats(value.samples), np.float32)
    if isinstance(value, Turns):
        return values.dense_turns(values.pack_turns(*value), np.float32)
    return value if isinstance(value, str) else np.array(value)  # Theirs to change in place.


def _from_user(name: str, value: Any, original: Any) -> Any:
    value = values.as_value(name, value)
    if isinstance(original, Turns) and not isinstance(value, str):
        packed = values.turns_in(value)
        if packed is not None:
            return Turns(len(value), value.shape[1], packed[1:])
    return value
