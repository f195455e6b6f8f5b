"""The options of `prep speech`."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from shardprep.errors import BadInputError, OptionError
from shardprep.interface import LOCATION, Facts
from shardprep.interface.limits import limit_option
from shardprep.interface.options import between, name_tuple, option, seconds
from shardprep.recipes.base import MediaRecipe, TokenizerRecipe, tokenizer_option

DataSource = str | tuple[str | os.PathLike[str], str, str]
UserFunction = Callable[[str, dict[str, Any]], Mapping[str, Any]]


@dataclass(frozen=True, kw_only=True)
class SpeechOptions(TokenizerRecipe, MediaRecipe):
    """The bounds on a duration are inclusive, and measure an utterance's first audio field."""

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
        lambda _, function: _function_name(function),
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
    """Inference holds audio to these rates, which are those of the recipe's dataset."""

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

    def check_duration(self, seconds: float) -> None:
        if self.min_duration is not None and seconds < self.min_duration:
            raise BadInputError(
                f"it lasts {seconds:g} s, less than --min-duration {self.min_duration:g}"
            )
        if self.max_duration is not None and seconds > self.max_duration:
            raise BadInputError(
                f"it lasts {seconds:g} s, more than --max-duration {self.max_duration:g}"
            )


def _function_name(function: str | UserFunction) -> str:
    """Return `module:function`, by which workers import the user's function."""
    if isinstance(function, str):
        name = function
    else:
        name = f"{function.__module__}:{getattr(function, '__qualname__', '')}"
    module, _, attribute = name.partition(":")
    parts = [*module.split("."), *attribute.split(".")]
    if module == "__main__" or not all(part.isidentifier() for part in parts):
        raise OptionError(
            f"--preprocess must be module:function, not {name!r}.\n"
            "Define the function at the top level of a module that workers can import."
        )
    return name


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
