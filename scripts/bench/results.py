"""What a benchmark finds, and whether that meets its targets."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from scripts.bench.timing import Series, Timing

_COMPARISONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclass(frozen=True)
class Target:
    comparison: Literal["at least", "at most", "under"]
    bound: float


@dataclass(frozen=True)
class Row:
    """A ratio, size or share, with one value or one per repeat. `unit` follows the number."""

    label: str
    values: Series | float
    target: Target | None = None
    unit: str = "x"

    @property
    def median(self) -> float:
        return float(np.median(self.values))

    @property
    def verdict(self) -> str:
        if math.isnan(self.median):
            return "not measured"
        if self.target is None:
            return ""
        met = _COMPARISONS[self.target.comparison](self.median, self.target.bound)
        return "met" if met else "missed"


@dataclass(frozen=True)
class Results:
    """`corpus` describes the data, and `item` names what the timings count, in the singular."""

    corpus: str
    item: str
    rows: Sequence[Row]
    timings: Sequence[Timing]
