"""The writing half: utterances to records."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from shardprep.errors import JobError
from shardprep.interface import Input, Record, Survey, Tally
from shardprep.interface.limits import Limits
from shardprep.media.audio import Audio
from shardprep.media.text import TokenizerSpec
from shardprep.recipes.speech import values
from shardprep.recipes.speech.fields import Field
from shardprep.recipes.speech.finishing import Finisher
from shardprep.recipes.speech.recipe import Speech
from shardprep.recipes.speech.sources import SourceOptions, UtteranceLoader
from shardprep.sources.tables.text import count_doubly_encoded


class Scanned(NamedTuple):
    sources: Any
    tokenizer: TokenizerSpec | None


def source_options(recipe: Speech) -> SourceOptions:
    names = (option.name for option in dataclasses.fields(SourceOptions))
    given = {name: getattr(recipe, name) for name in names if name != "limits"}
    return SourceOptions(**given, limits=Limits.of(recipe))


def tokenizer_of(recipe: Speech) -> TokenizerSpec | None:
    return recipe.tokenizer_spec() if recipe.tokenizer else None


def loader_of(recipe: Speech, survey: Survey) -> UtteranceLoader:
    own = dataclasses.replace(survey, for_workers=survey.for_workers.sources)
    return UtteranceLoader(source_options(recipe), own)


class SpeechEncoder:
    def __init__(self, recipe: Speech, survey: Survey) -> None:
        self._load = loader_of(recipe, survey)
        self._finish = Finisher(recipe, survey.for_workers.tokenizer)
        self._fields = [Field(*field) for field in survey.facts.get("fields", ())]
        self._kinds = {field.name: field.kind for field in self._fields}

    def prefetch(self, inputs: Sequence[Input]) -> None:
        self._load.prefetch(inputs)

    def __call__(self, item: Input) -> Iterator[Record | Tally]:
        loaded = self._load(item)
        stored = self._finish(item.id, loaded)
        kinds = {name: kind for name, (kind, _) in stored.items()}
        if kinds != self._kinds:
            raise JobError(
                f"{item.source}: --preprocess returned {kinds}, but {self._kinds} for the first "
                "utterance.\nIt must always return the same names, and the same kind for each."
            )
        arrays, texts = {}, {}
        columns: dict[str, Any] = {}
        for name, kind, member in self._fields:
            value = stored[name][1]
            if kind == "text":
                texts[name] = value
                continue
            arrays[member] = value
            shape = value[0, :2].tolist() if kind == "turns" else value.shape
            columns.setdefault("length", [shape[0]])
            columns[f"shape.{name}"] = [
                [len(shape), *shape, *[0] * (values.MOST_AXES - len(shape))]
            ]
            columns[f"stored.{name}"] = [[ord(value.dtype.char), value.size]]
        yield Record([item.id], arrays, {"texts": texts}, columns)
        if counts := count_doubly_encoded(*(v for v in loaded.values() if isinstance(v, str))):
            yield Tally(counts)
        if audio := next((value for value in loaded.values() if isinstance(value, Audio)), None):
            yield Tally({"audio_microseconds": len(audio.samples) * 10**6 // audio.rate})
