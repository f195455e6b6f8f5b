"""One side of a split, as arithmetic on positions."""

import math
import numbers
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from shardprep.errors import OptionError
from shardprep.interface.hashing import derive_key, scramble
from shardprep.read.order import Positions, scaled


@dataclass(frozen=True)
class Split:
    """The samples are cut into groups of about `1 / share`, and one of each is held out.

    So the share is exact in every part of a sorted corpus, and more samples at the end move none
    of the earlier ones to the other side.
    """

    share: Fraction
    """At most a half."""
    seed: int
    held_out: bool
    """Whether this side is the samples that are held out, or the rest."""

    def __str__(self) -> str:
        return f"{'' if self.held_out else 'all but '}{self.share} by seed {self.seed}"

    def count(self, samples: int) -> int:
        """How many of the first `samples` positions are on this side."""
        last_group = math.ceil((samples + 1) * self.share) - 1
        held = last_group + int(self._chosen(np.array([last_group]))[0] < samples)
        return held if self.held_out else samples - held

    def positions(self, samples: Positions) -> Positions:
        """Where these samples of this side stand among all."""
        if self.held_out:
            return self._chosen(samples)
        held, others = self.share.numerator, self.share.denominator - self.share.numerator
        groups = -scaled(-samples - 1, held, others) - 1
        positions = samples + groups
        return positions + (positions >= self._chosen(groups))

    def number_of(self, position: int) -> int | None:
        number = self.count(position)
        return number if self.count(position + 1) > number else None

    def _chosen(self, groups: Positions) -> Positions:
        first, stop = (
            scaled(each, self.share.denominator, self.share.numerator)
            for each in (groups, groups + 1)
        )
        luck = scramble(groups.astype(np.uint64), derive_key("split", self.seed))
        return first + (luck % (stop - first).astype(np.uint64)).astype(np.int64)


def split_sides(validation: float | int, samples: int, seed: int) -> tuple[Split, Split]:
    """For training, and for validation with this share or count of the samples."""
    share = Fraction(0)
    if isinstance(validation, numbers.Integral):
        share = Fraction(int(validation), samples)
    elif isinstance(validation, numbers.Real) and 0 < validation < 1:
        share = Fraction(float(validation)).limit_denominator(10**9)
    if not 0 < share < 1 or isinstance(validation, bool):
        raise OptionError(
            f"validation must be a share between 0 and 1, or a count below the {samples:,} "
            f"samples, not {validation!r}."
        )
    smaller = min(share, 1 - share)
    sides = Split(smaller, seed, share != smaller), Split(smaller, seed, share == smaller)
    if not all(side.count(samples) for side in sides):
        raise OptionError(
            f"validation={validation!r} of {samples:,} samples leaves one side empty.\n"
            "Give a count instead."
        )
    return sides
