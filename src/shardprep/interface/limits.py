"""How large an input may be. A recipe takes each limit that it needs as an option."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, Self

from shardprep.errors import BadInputError
from shardprep.interface.options import Check, between, option, parse_size, seconds

_DEEPEST_POSSIBLE = 256  # Far enough from the recursion limit that any caller can store the value.


@dataclass(frozen=True)
class Limits:
    max_line_length: int = 64_000_000
    max_json_depth: int = 64
    max_audio_length: float = 86_400.0
    max_array_values: int = 2_000_000_000
    max_member_size: int = 1_000_000_000

    @classmethod
    def of(cls, recipe: object) -> Self:
        """Return the limits that are among a recipe's options, and the usual ones for the rest."""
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

_OPTIONS: dict[str, tuple[Check, str, str]] = {
    "max_line_length": (parse_size, "SIZE", "Reject longer lines and rows without holding them."),
    "max_json_depth": (between(1, _DEEPEST_POSSIBLE), "N", "Reject JSON that is nested deeper."),
    "max_audio_length": (
        partial(seconds, positive=True),
        "SECONDS",
        "Reject longer audio without decoding it all.",
    ),
    "max_array_values": (between(1), "N", "Reject larger arrays without reading them."),
    "max_member_size": (parse_size, "SIZE", "Reject larger members of an archive unread."),
}


def limit_option(name: str) -> Any:
    """Declare one of the `Limits` as the option of that name."""
    check, metavar, text = _OPTIONS[name]
    default = getattr(USUAL, name)
    return option(default, check, help=text, affects="bytes", metavar=metavar, group="Limits")
