"""The writing half: utterances to records."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from shardprep.errors import BadInputError, JobError, OptionError, ShardprepError
from shardprep.interface import Input, Record, Survey, Tally
from shardprep.media.audio import Audio
from shardprep.media.text import TokenizerSpec
from shardprep.media.text.stored import tokenizer_assets
from shardprep.recipes.speech import values
from shardprep.recipes.speech.fields import Field, Kind, list_fields
from shardprep.recipes.speech.finishing import Finisher
from shardprep.recipes.speech.recipe import Speech
from shardprep.recipes.speech.sources import SourceOptions, UtteranceLoader, scan_utterances
from shardprep.recipes.speech.user_function import name_of, source_of

_RECORD_OVERHEAD = 2048


class Scanned(NamedTuple):
    sources: Any
    tokenizer: TokenizerSpec | None


def source_options(recipe: Speech) -> SourceOptions:
    names = (option.name for option in dataclasses.fields(SourceOptions))
    return SourceOptions(**{name: getattr(recipe, name) for name in names})


def tokenizer_of(recipe: Speech) -> TokenizerSpec | None:
    return recipe.tokenizer_spec() if recipe.tokenizer else None


def scan(recipe: Speech, folder: str, survey: Survey) -> Iterator[Input]:
    if not folder and not recipe.data:
        raise OptionError("give a Kaldi folder, a folder of audio files, or --data PATH,NAME,TYPE.")
    tokenizer = tokenizer_of(recipe)
    if tokenizer:
        survey.facts["tokenizer_fingerprint"] = tokenizer.fingerprint
        survey.facts["vocab_size"] = tokenizer.vocab_size
        survey.assets.update(tokenizer_assets(tokenizer))
    if recipe.preprocess_function:
        code = source_of(name_of(recipe.preprocess_function))
        survey.facts["preprocess_module"] = xxh3_64_hexdigest(code)
    finisher = Finisher(recipe, tokenizer)
    for item in scan_utterances(folder or None, source_options(recipe), survey):
        if not isinstance(survey.for_workers, Scanned):
            survey.for_workers = Scanned(survey.for_workers, tokenizer)
        if "fields" not in survey.facts and item.problem is None:
            with suppress(BadInputError):
                survey.facts["fields"] = list_fields(_kinds(recipe, finisher, item, survey))
        yield item._replace(weight=item.weight + _RECORD_OVERHEAD)


def _kinds(recipe: Speech, finisher: Finisher, item: Input, survey: Survey) -> dict[str, Kind]:
    """What each field is stored as. Only a trial shows that of the user's function."""
    kinds: dict[str, Kind] = {}
    if recipe.preprocess_function:
        loaded = _loader(recipe, survey)(item)
        try:
            kinds = {name: kind for name, (kind, _) in finisher(item.id, loaded).items()}
        except ShardprepError:
            raise
        except Exception as error:
            raise JobError(
                f"{item.source}: --preprocess failed with {type(error).__name__}: {error}\n"
                "Mend it. To skip an utterance, it can raise shardprep.BadInputError."
            ) from error
        if unknown := set(recipe.tokenize) - kinds.keys():
            raise OptionError(f"--tokenize {min(unknown)} is not among {', '.join(kinds)}.")
        if recipe.tokenizer:
            survey.facts["tokenized"] = sorted(finisher.tokenized)
        return kinds
    texts = [name for name, data_type in survey.facts["sources"] if data_type == "text"]
    if recipe.tokenizer and (
        set(recipe.tokenize) - set(texts) or not any(map(finisher.tokenizes, texts))
    ):
        raise OptionError(
            "--tokenizer needs a source of the type text, and those are: "
            f"{', '.join(texts) or 'none'}.\nName one with --tokenize, or leave --tokenizer out."
        )
    if recipe.tokenizer:
        survey.facts["tokenized"] = sorted(filter(finisher.tokenizes, texts))
    for name, data_type in survey.facts["sources"]:
        stays_text = data_type == "text" and not finisher.tokenizes(name)
        kinds[name] = "text" if stays_text else "turns" if data_type == "rttm" else "array"
    return kinds


def _loader(recipe: Speech, survey: Survey) -> UtteranceLoader:
    own = dataclasses.replace(survey, for_workers=survey.for_workers.sources)
    return UtteranceLoader(source_options(recipe), own)


class SpeechEncoder:
    def __init__(self, recipe: Speech, survey: Survey) -> None:
        self._load = _loader(recipe, survey)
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
        if audio := next((value for value in loaded.values() if isinstance(value, Audio)), None):
            yield Tally({"audio_microseconds": len(audio.samples) * 10**6 // audio.rate})
