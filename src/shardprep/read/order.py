"""Which samples a rank gets at each step of an epoch. This is arithmetic alone, with no I/O."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shardprep.read.permutation import Positions
from shardprep.read.sequences import Arrange
from shardprep.read.shares import Batching, Shares


class Leg(NamedTuple):
    """Steps taken with one batching. An epoch has several legs if it resumed with another."""

    batching: Batching
    steps: int


class Stretch(NamedTuple):
    """Consecutive batches of one rank, whose samples lie close enough to be fetched together."""

    samples: Positions
    bounds: list[int]
    """Where each batch starts in `samples`, and the last ends."""


class EpochOrder:
    """What is left of an epoch of `samples` after the `earlier` legs, shared out by `batching`."""

    def __init__(
        self, samples: int, earlier: Sequence[Leg], batching: Batching, arrange: Arrange
    ) -> None:
        self._samples = samples
        first = earlier[0].batching if earlier else batching
        self._sequence = arrange(Shares(samples, first).starts())
        # Each leg leaves a suffix of each rank's share; end to end, those are the next leg's list.
        self._leftovers: list[tuple[Positions, Positions]] = []
        for leg in earlier:
            shares = Shares(samples, leg.batching)
            taken = shares.taken(shares.sizes(), leg.steps)
            self._leftovers.append((np.cumsum(shares.sizes() - taken), np.cumsum(taken)))
            samples -= int(taken.sum())
        self.shares = Shares(samples, batching)
        self.samples, self.steps, self.repeats = samples, self.shares.steps, self.shares.repeats

    def stretches(self, rank: int, first_step: int = 0) -> Iterator[Stretch]:
        """A rank's batches from `first_step` on. When shuffling, a stretch ends with its window."""
        size = int(self.shares.sizes()[rank])
        # A share that is one sample short of the steps has nothing of its own for the last.
        step, last = first_step, min(self.shares.steps, size)
        while step < last:
            steps = np.arange(step, min(step + self._most_steps(), last) + 1)
            bounds = self.shares.taken(size, steps)
            places = self._places(rank, np.arange(bounds[0], bounds[-1]))
            bounds = bounds - bounds[0]
            inside = places.searchsorted(self._sequence.window_end(int(places[0])))
            bounds = bounds[: bounds.searchsorted(inside) + 1]
            yield Stretch(self._sequence.samples_at(places[: bounds[-1]]), bounds.tolist())
            step += len(bounds) - 1
        if step < self.shares.steps:
            owner = rank if size else rank % self.shares.samples
            first_place = self._places(owner, np.zeros(1, np.int64))
            yield Stretch(self._sequence.samples_at(first_place), [0, 1])

    def _most_steps(self) -> int:
        world_size, batch_size = self.shares.batching[:2]
        places_per_step = batch_size * world_size if self._sequence.dealt else batch_size
        return -(-self._sequence.widest_window // places_per_step)

    def _places(self, rank: int, turns: Positions) -> Positions:
        """Where a rank's samples with these numbers stand in the sequence of the whole epoch."""
        if self._sequence.dealt:
            # Ranks take turns, so what earlier legs delivered is a prefix of the dataset.
            seen = self._samples - self.shares.samples
            return seen + rank + turns * self.shares.batching.world_size
        places = turns + self.shares.starts()[rank]
        for ends, taken_so_far in reversed(self._leftovers):
            places = places + taken_so_far[ends.searchsorted(places, "right")]
        return np.asarray(places)
