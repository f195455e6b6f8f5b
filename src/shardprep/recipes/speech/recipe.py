"""The options of `prep speech`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Self

from shardprep.errors import OptionError
from shardprep.interface import LOCATION, Collator, Encoder, Facts, Input, Sample, Survey
from shardprep.interface.limits import limit_option
from shardprep.interface.options import between, name_tuple, option, seconds
from shardprep.interface.preview import Previewer
from shardprep.interface.recipe import Statistic, Totals
from shardprep.recipes.base import DOUBLY_ENCODED, TableRecipe, TokenizerRecipe, tokenizer_option
from shardprep.recipes.speech.user_function import UserFunction, name_of

DataSource = str | tuple[str | os.PathLike[str], str, str]


@dataclass(frozen=True, kw_only=True)
class Speech(TokenizerRecipe, TableRecipe):
    """Decode audio and features, from Kaldi folders or ESPnet's tables."""

    name: ClassVar[str] = "speech"
    needs_source: ClassVar[bool] = False
    source_help = "A Kaldi data folder, or audio files with their transcripts."
    incidental = ("sources", "preprocess", "preprocess_module")
    recorded_if_set = ("max_json_depth",)

    data: Sequence[DataSource] = option(
        (),
        lambda _, values: tuple(map(_parse_data, _listed(values))),
        help="A field, as in ESPnet; repeat it for more. Types: sound, kaldi_ark, npy, text_int, "
        "csv_int, text_float, csv_float, text, hdf5, rand_float, rand_int_L_H, rttm.",
        affects="nothing",
        metavar="PATH,NAME,TYPE",
        repeated=True,
    )
    resample: int | None = option(
        None, between(1, 1_000_000), help="Convert all audio.", affects="bytes", metavar="HZ"
    )
    mono: bool = option(False, help="Mix channels down to one.", affects="bytes")
    min_duration: float | None = option(
        None, seconds, help="Reject shorter utterances.", affects="bytes", metavar="SECONDS"
    )
    max_duration: float | None = option(
        None, seconds, help="Reject longer utterances.", affects="bytes", metavar="SECONDS"
    )
    preprocess_function: str | UserFunction | None = option(
        None,
        lambda _, function: name_of(function),
        help="Your (id, dict) -> dict, run on each utterance.",
        affects="bytes",
        metavar="MODULE:FUNCTION",
        flag="--preprocess",
    )
    tokenizer: str | None = tokenizer_option(None, "A Hugging Face tokenizer for text fields.")
    tokenize: Sequence[str] = option(
        (),
        name_tuple,
        help="A field to tokenize; by default all text but speaker.",
        metavar="NAME",
        repeated=True,
    )
    seed: int = option(0, between(0), help="The seed of the random types.", affects="bytes")
    allow_commands: bool = option(
        False, help="Run the shell commands in wav.scp.", affects="nothing", group="Source"
    )
    max_audio_length: float = limit_option("max_audio_length")
    max_array_values: int = limit_option("max_array_values")
    command_timeout: float = option(
        600.0,
        seconds,
        help="For each command.",
        affects="bytes",
        metavar="SECONDS",
        group="Limits",
    )
    max_open_files: int = option(
        64,
        between(1),
        help="Arks or HDF5 files that a worker keeps open.",
        affects="nothing",
        group="Limits",
    )
    dataset_rates: Mapping[str, int] = field(
        default_factory=dict, metadata=LOCATION, repr=False, compare=False
    )
    """The rate of each audio field of the dataset that this recipe came from, for inference."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_duration is not None and (self.min_duration or 0) > self.max_duration:
            raise OptionError("--min-duration is above --max-duration, so nothing would be kept.")
        if self.tokenize and not self.tokenizer:
            raise OptionError("--tokenize needs --tokenizer.")

    @property
    def seconds_of_waiting(self) -> float:
        return self.command_timeout if self.allow_commands else 0.0

    def options(self) -> dict[str, Any]:
        options = super().options()
        options["preprocess"] = options.pop("preprocess_function")  # As the flag spells it.
        return options

    @classmethod
    def restore(cls, options: Mapping[str, Any], facts: Facts) -> Self:
        given = dict(options)
        given["preprocess_function"] = given.pop("preprocess")
        rates = dict(facts.get("sample_rates", {}))
        return replace(super().restore(given, facts), dataset_rates=rates)

    def scan(self, source: str, survey: Survey) -> Iterator[Input]:
        from shardprep.recipes.speech.scan import scan

        return scan(self, source, survey)

    def encoder(self, source: str, survey: Survey) -> Encoder:
        from shardprep.recipes.speech.encode import SpeechEncoder

        return SpeechEncoder(self, survey)

    def content_of(self, item: Input) -> object:
        from shardprep.recipes.speech.sources import content_of

        return content_of(item)

    def collator(self) -> Callable[..., Collator]:
        from shardprep.recipes.speech.collate import SpeechCollator

        return SpeechCollator

    def previewer(self, facts: Facts) -> Previewer:
        from shardprep.recipes.speech.preview import preview

        return partial(preview, facts)

    def libraries(self) -> dict[str, str]:
        from importlib.metadata import version

        from shardprep.media.audio import library_versions

        versions = library_versions(self.resample is not None)
        if self.tokenizer:
            return {**versions, "tokenizers": version("tokenizers")}
        return versions

    def remarks(self, counts: Mapping[str, int]) -> list[str]:
        count = counts.get("doubly_encoded")
        return [f"{count:,} of the samples {DOUBLY_ENCODED}"] if count else []

    @classmethod
    def statistics(cls, totals: Totals) -> list[Statistic]:
        if (count := totals.counts.get("audio_microseconds")) is None:
            return []
        return [Statistic("hours", "hours", count / 3.6e9, replaces="audio_microseconds")]

    def preprocess(self, utterance_id: str = "", /, **fields: Any) -> Sample:
        """One utterance as a dataset with these options would give it, for inference.

        Give audio as `(samples, rate)` or a `pathlib.Path`, and other fields as arrays or strings.
        A dataset's recipe knows its audio fields. There a string is a path too, bare samples are
        taken to have the dataset's rate, and another rate is refused unless `resample` is set.
        If the options name a `--preprocess` function, this imports and runs it.
        """
        from shardprep.recipes.speech.inference import sample_of

        return sample_of(self, utterance_id, fields)


def _listed(values: Any) -> Sequence[Any]:
    return [values] if isinstance(values, str) else values or ()


def _parse_data(value: DataSource) -> tuple[str, str, str]:
    # From the right, as only the path can hold a comma.
    parts = value.rsplit(",", 2) if isinstance(value, str) else [str(part) for part in value]
    if len(parts) != 3 or not all(part.strip() for part in parts):
        raise OptionError(
            f"--data must be PATH,NAME,TYPE, as in wav.scp,speech,sound; not {value!r}."
        )
    return os.path.expanduser(parts[0]), parts[1].strip(), parts[2].strip()
