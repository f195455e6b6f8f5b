"""How large an input may be. Each field is an option of the recipes that read such inputs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from shardprep.errors import BadInputError, OptionError
from shardprep.interface import Recipe
from shardprep.interface.options import parse_size, whole_number

_DEEPEST_POSSIBLE = 256  # Far enough from the recursion limit that any caller can store the value.


@dataclass(frozen=True)
class Limits:
    max_line_length: int = 64_000_000
    max_json_depth: int = 64
    max_audio_length: float = 86_400.0
    max_array_values: int = 2_000_000_000

    @classmethod
    def of(cls, recipe: Recipe) -> Self:
        return cls(**{name: value for name, value in vars(recipe).items() if name in LIMITS})

    def too_long(self, what: str = "the line") -> str:
        return (
            f"{what} is longer than the limit of {self.max_line_length:,}; "
            "raise --max-line-length to accept it"
        )

    def too_deep(self) -> str:
        return (
            f"the JSON is nested more than {self.max_json_depth} levels deep; "
            "raise --max-json-depth to accept it"
        )

    def check_shape(self, shape: Sequence[int]) -> None:
        # An empty axis does not excuse the others, to which a batch is padded.
        if math.prod(max(side, 1) for side in shape) > self.max_array_values:
            raise BadInputError(
                f"the shape {tuple(shape)} is over the limit of {self.max_array_values:,} values; "
                "raise --max-array-values to accept it"
            )

    def most_frames(self, rate: int, channels: int) -> int:
        return math.floor(min(self.max_audio_length * rate, self.max_array_values // channels))

    def check_audio(self, frames: int, rate: int, channels: int) -> None:
        if frames > self.max_audio_length * rate:
            raise BadInputError(
                f"the audio lasts more than the limit of {self.max_audio_length:,g} s; "
                "raise --max-audio-length to accept it"
            )
        if frames * channels > self.max_array_values:
            self.check_shape((frames, channels))


LIMITS = tuple(field.name for field in fields(Limits))
USUAL = Limits()


def settle_limits(recipe: Recipe) -> None:
    """Checks those limits that are among a recipe's options. For its __post_init__."""
    checks: dict[str, Callable[[Any], Any]] = {
        "max_line_length": lambda value: parse_size("--max-line-length", value),
        "max_json_depth": lambda value: whole_number(
            "--max-json-depth", value, 1, _DEEPEST_POSSIBLE
        ),
        "max_audio_length": _seconds,
        "max_array_values": lambda value: whole_number("--max-array-values", value, 1),
    }
    for name, value in list(vars(recipe).items()):
        if name in checks:
            recipe.settle(name, checks[name](value))


def _seconds(value: float) -> float:
    if isinstance(value, str | None) or not 0 < value < math.inf:
        raise OptionError(f"--max-audio-length must be a number of seconds, not {value!r}.")
    return float(value)
