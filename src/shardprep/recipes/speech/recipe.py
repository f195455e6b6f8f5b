"""The options of `prep speech`."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Self

from shardprep.errors import OptionError
from shardprep.interface import LOCATION, Collator, Encoder, Facts, Input, Sample, Survey
from shardprep.interface.options import flag, whole_number
from shardprep.interface.preview import Previewer
from shardprep.media.limits import LIMITS, USUAL, settle_limits
from shardprep.media.remarks import DOUBLY_ENCODED
from shardprep.media.tokenizer_recipe import TokenizerRecipe
from shardprep.recipes.speech.user_function import UserFunction, name_of

DataSource = str | tuple[str | os.PathLike[str], str, str]


@dataclass(frozen=True, kw_only=True)
class Speech(TokenizerRecipe):
    name: ClassVar[str] = "speech"
    needs_source: ClassVar[bool] = False
    incidental = (
        *LIMITS,
        *(
            "resample",
            "mono",
            "min_duration",
            "max_duration",
            "seed",
            "encoding",
            "command_timeout",
        ),
        *("tokenizer", "sources", "preprocess", "preprocess_module"),
    )

    data: Sequence[DataSource] = field(default=(), metadata=LOCATION)
    """Each a (path, name, type), or the three joined by commas."""
    resample: int | None = None
    mono: bool = False
    min_duration: float | None = None
    max_duration: float | None = None
    preprocess_function: str | UserFunction | None = None
    """`module:function`, or a function that workers can import by that name."""
    tokenizer: str | None = None
    tokenize: Sequence[str] = ()
    """The text fields that become ids. By default, all but `speaker`."""
    seed: int = 0
    encoding: str | None = None
    max_line_length: int | str = USUAL.max_line_length
    max_audio_length: float = USUAL.max_audio_length
    max_array_values: int = USUAL.max_array_values
    allow_commands: bool = field(default=False, metadata=LOCATION)
    command_timeout: float = 600.0
    max_open_files: int = field(default=64, metadata=LOCATION)
    dataset_rates: Mapping[str, int] = field(
        default_factory=dict, metadata=LOCATION, repr=False, compare=False
    )
    """The rate of each audio field of the dataset that this recipe came from, for inference."""

    def __post_init__(self) -> None:
        settle_limits(self)
        self.settle("data", tuple(map(_parse_data, _listed(self.data))))
        self.settle("tokenize", tuple(_listed(self.tokenize)))
        self.settle("tokenizer", self.tokenizer and os.path.expanduser(self.tokenizer))
        self.settle("seed", whole_number("--seed", self.seed, 0))
        self.settle("max_open_files", whole_number("--max-open-files", self.max_open_files, 1))
        if self.resample is not None:
            self.settle("resample", whole_number("--resample", self.resample, 1, 1_000_000))
        for name in ("min_duration", "max_duration", "command_timeout"):
            if getattr(self, name) is not None:
                self.settle(name, _seconds(flag(name), getattr(self, name)))
        if self.max_duration is not None and (self.min_duration or 0) > self.max_duration:
            raise OptionError("--min-duration is above --max-duration, so nothing would be kept.")
        if self.tokenize and not self.tokenizer:
            raise OptionError("--tokenize needs --tokenizer.")
        if self.preprocess_function is not None:
            self.settle("preprocess_function", name_of(self.preprocess_function))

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


def _seconds(name: str, value: Any) -> float:
    if isinstance(value, str) or not 0 <= value < math.inf:
        raise OptionError(f"{name} must be a number of seconds, not {value!r}.")
    return float(value)
