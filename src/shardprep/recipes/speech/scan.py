"""Listing the utterances, and settling what each field is stored as."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from xxhash import xxh3_64_hexdigest

from shardprep.errors import BadInputError, JobError, OptionError, ShardprepError
from shardprep.interface import Facts, Input, Survey
from shardprep.isolation import Guarded
from shardprep.media.text.stored import tokenizer_assets
from shardprep.recipes.speech.encode import Scanned, loader_of, source_options, tokenizer_of
from shardprep.recipes.speech.fields import Kind, list_fields
from shardprep.recipes.speech.finishing import Finisher
from shardprep.recipes.speech.recipe import Speech
from shardprep.recipes.speech.sources import scan_utterances
from shardprep.recipes.speech.user_function import name_of, source_of

_RECORD_OVERHEAD = 2048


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
    with Guarded(_try_function, survey) as try_function:
        for item in scan_utterances(folder or None, source_options(recipe), survey):
            if not isinstance(survey.for_workers, Scanned):
                survey.for_workers = Scanned(survey.for_workers, tokenizer)
            if "fields" not in survey.facts and item.problem is None:
                with suppress(BadInputError):
                    survey.facts.update(
                        try_function(item.source, recipe, item, survey)
                        if recipe.preprocess_function
                        else _facts_of_sources(recipe, finisher, survey)
                    )
            yield item._replace(weight=item.weight + _RECORD_OVERHEAD)


def _try_function(recipe: Speech, item: Input, survey: Survey) -> Facts:
    """Only a trial shows what the fields of the user's function are stored as."""
    loaded = loader_of(recipe, survey)(item)
    finisher = Finisher(recipe, survey.for_workers.tokenizer)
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
    return _facts(recipe, kinds, finisher.tokenized)


def _facts(recipe: Speech, kinds: dict[str, Kind], tokenized: Iterable[str]) -> Facts:
    of_tokenizer = {"tokenized": sorted(tokenized)} if recipe.tokenizer else {}
    return {**of_tokenizer, "fields": list_fields(kinds)}


def _facts_of_sources(recipe: Speech, finisher: Finisher, survey: Survey) -> Facts:
    kinds: dict[str, Kind] = {}
    texts = [name for name, data_type in survey.facts["sources"] if data_type == "text"]
    if recipe.tokenizer and (
        set(recipe.tokenize) - set(texts) or not any(map(finisher.tokenizes, texts))
    ):
        raise OptionError(
            "--tokenizer needs a source of the type text, and those are: "
            f"{', '.join(texts) or 'none'}.\nName one with --tokenize, or leave --tokenizer out."
        )
    for name, data_type in survey.facts["sources"]:
        stays_text = data_type == "text" and not finisher.tokenizes(name)
        kinds[name] = "text" if stays_text else "turns" if data_type == "rttm" else "array"
    return _facts(recipe, kinds, filter(finisher.tokenizes, texts))
