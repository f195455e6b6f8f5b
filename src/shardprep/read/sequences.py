"""The sequence of an epoch: which sample stands at each place, before ranks share the places out.

Shuffles, mixes and shortened epochs differ only in this, so they all resume the same way.
"""

import sys
from collections.abc import Callable

from shardprep.read.permutation import Positions, permute

_RUNS_IN_AN_ORDERED_STRETCH = 16
_SHORTEST_ORDERED_STRETCH = 1024
_SAMPLES_IN_A_UNIFORM_STRETCH = 256  # Each can bring a whole block with it.


class EpochSequence:
    """Input order, for samples whose runs hold `run` of them."""

    dealt = True
    """Whether ranks take places in turn. If not, each takes one contiguous share."""

    def __init__(self, run: int) -> None:
        self.widest_window = max(_SHORTEST_ORDERED_STRETCH, _RUNS_IN_AN_ORDERED_STRETCH * run)
        """How many places are worth fetching together."""

    def window_end(self, place: int) -> int:
        """The next place whose samples lie elsewhere in storage."""
        return sys.maxsize

    def samples_at(self, places: Positions) -> Positions:
        """The samples at these ascending places."""
        return places


Arrange = Callable[[Positions], EpochSequence]
"""Makes a sequence, given where each rank's share of it starts and then its length."""


class UniformShuffle(EpochSequence):
    """One permutation of all samples, with no regard for where they lie."""

    dealt = False

    def __init__(self, samples: int, key: int) -> None:
        self._samples = samples
        self._key = key
        self.widest_window = _SAMPLES_IN_A_UNIFORM_STRETCH

    def samples_at(self, places: Positions) -> Positions:
        return permute(places, self._samples, self._key)
