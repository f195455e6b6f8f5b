"""What a recipe tells `prep show` of a sample: plain panels, which know nothing of a page."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from shardprep.interface.collator import Members

if TYPE_CHECKING:
    from numpy.typing import NDArray


class StoredSample(NamedTuple):
    members: Members
    """Its whole record."""
    slot: int
    slots: int
    """How many samples the record holds."""
    columns: Mapping[str, Any]
    """Its own row of each index column, as numbers or lists of them."""


@dataclass(frozen=True)
class Picture:
    name: str
    pixels: NDArray[Any]
    """uint8, as (height, width, 3)."""
    grid: int | None = None
    """The side of the patches to outline."""
    frame: tuple[int, int, int] | None = None
    """The top, left and side of one square to outline."""


@dataclass(frozen=True)
class Sound:
    name: str
    samples: NDArray[Any]
    """Floats or int16, as (time,) or (time, channels)."""
    rate: int


@dataclass(frozen=True)
class HeatMap:
    name: str
    values: NDArray[Any]
    """Its first axis runs from left to right."""
    unit: float = 1.0
    """What a stored 1 stands for."""


@dataclass(frozen=True)
class SpeakerTurns:
    name: str
    length: int
    speakers: int
    spans: NDArray[Any]
    """A row of (start, stop, speaker) for each turn."""


@dataclass(frozen=True)
class Tokens:
    """They are decoded by the asset `tokenizer.json`, or else shown as numbers."""

    name: str
    ids: NDArray[Any]
    loss: NDArray[Any] | None = None
    """For each, whether training learns to predict it."""
    truncated: int = 0
    """How many more there were."""
    cut_at: int = 0
    """Where those would have stood."""
    special: Collection[int] = ()
    """Beyond the tokenizer's own special tokens."""
    added: Mapping[int, str] = field(default_factory=dict)
    """Special tokens that the tokenizer lacks."""


@dataclass(frozen=True)
class Numbers:
    name: str
    values: NDArray[Any]
    unit: float = 1.0


@dataclass(frozen=True)
class Text:
    name: str
    value: Any
    """A string, or any other JSON value."""


Panel = Picture | Sound | HeatMap | SpeakerTurns | Tokens | Numbers | Text
Previewer = Callable[[StoredSample], Iterable[Panel]]
