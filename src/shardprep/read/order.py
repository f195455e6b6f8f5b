"""Which samples a rank gets at each step of an epoch. This is arithmetic alone, with no I/O."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shardprep.read.permutation import Positions
from shardprep.read.shares import Batching, Shares
from shardprep.read.shuffle import Shuffle

_SAMPLES_AT_ONCE = 4096


class Leg(NamedTuple):
    """Steps taken with one batching. An epoch has several legs if it resumed with another."""

    batching: Batching
    steps: int


class EpochOrder:
    """What is left of an epoch after the `earlier` legs, shared out by `batching`.

    `key` seeds the shuffle, whose runs hold `run` samples. With no key, order is input order.
    """

    def __init__(
        self, samples: int, earlier: Sequence[Leg], batching: Batching, key: int | None, run: int
    ) -> None:
        self._samples = samples
        self._shuffle = None
        if key is not None:
            first = earlier[0].batching if earlier else batching
            self._shuffle = Shuffle(run, Shares(samples, first).starts(), key)
        # Each leg leaves a suffix of each rank's share; end to end, those are the next leg's list.
        self._leftovers: list[tuple[Positions, Positions]] = []
        for leg in earlier:
            shares = Shares(samples, leg.batching)
            taken = shares.taken(shares.sizes(), leg.steps)
            self._leftovers.append((np.cumsum(shares.sizes() - taken), np.cumsum(taken)))
            samples -= int(taken.sum())
        self.shares = Shares(samples, batching)

    def batches(self, rank: int, first_step: int = 0) -> Iterator[Positions]:
        size = int(self.shares.sizes()[rank])
        stride = max(1, _SAMPLES_AT_ONCE // self.shares.batching.batch_size)
        for step in range(first_step, self.shares.steps, stride):
            steps = np.arange(step, min(step + stride, self.shares.steps) + 1)
            bounds = self.shares.taken(size, steps)
            samples = self._samples_of(rank, np.arange(bounds[0], bounds[-1]))
            for start, stop in itertools.pairwise((bounds - bounds[0]).tolist()):
                yield samples[start:stop] if stop > start else self._repeat(rank, size)

    def _repeat(self, rank: int, size: int) -> Positions:
        """One sample again, for a rank whose share ran out a step early."""
        owner = rank if size else rank % self.shares.samples
        return self._samples_of(owner, np.zeros(1, np.int64))

    def _samples_of(self, rank: int, places: Positions) -> Positions:
        if self._shuffle is None:
            # Ranks take turns, so what earlier legs delivered is a prefix of the dataset.
            seen = self._samples - self.shares.samples
            return seen + rank + places * self.shares.batching.world_size
        places = places + self.shares.starts()[rank]
        for ends, taken_so_far in reversed(self._leftovers):
            places = places + taken_so_far[ends.searchsorted(places, "right")]
        return self._shuffle.samples_at(places)
