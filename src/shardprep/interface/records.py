"""What an encoder makes of an input."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from shardprep.interface.inputs import Input

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True, slots=True)
class Record:
    """One sample, or a block of tiny ones. Every record of a dataset has the same names.

    It may be stored some inputs later, so the encoder must leave its arrays alone.
    """

    ids: Sequence[str] | NDArray[Any]
    """One for each sample. In a numbered recipe, row numbers from 0 at the input's start."""
    arrays: Mapping[str, NDArray[Any]]
    """By name: lower-case letters, digits and underscores."""
    fields: Mapping[str, Any] = field(default_factory=dict)
    """JSON values, stored as the member `json` together with the ids."""
    columns: Mapping[str, ArrayLike] = field(default_factory=dict)
    """Numbers for the index, a row for each sample.

    `length` is its size along the padded axis. `shape.NAME` is a count of axes, then their sizes.
    """


class Rejection(NamedTuple):
    """An input that was skipped."""

    source: str
    reason: str
    line: int | None = None
    """From 1 at the input's start. It ends `source` once the lines before it are counted."""

    def after(self, lines: int) -> Rejection:
        return self if self.line is None else self._replace(line=lines + self.line)

    @property
    def place(self) -> str:
        return self.source if self.line is None else f"{self.source} {self.line}"


class Tally(NamedTuple):
    """Counts to add up over the dataset, such as of truncated texts. The manifest has the sums."""

    counts: Mapping[str, int]
    lines: int = 0
    """The lines that the input spans, if its rejections give lines."""


Encoder = Callable[[Input], Iterable[Record | Rejection | Tally]]
"""Turns an input into records, or raises BadInputError. The result depends on that input alone.

If it has a method `prefetch`, that is given a shard's inputs before the first is encoded.
"""
