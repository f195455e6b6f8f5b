"""How samples are shared among ranks and steps, so that all ranks take the same number of steps."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardprep.read.permutation import Positions


class Batching(NamedTuple):
    world_size: int
    batch_size: int
    drop_last: bool
    max_length: int | None = None
    """If set, batches are formed by length, and `batch_size` is only a limit."""


def share_starts(samples: int, world_size: int) -> Positions:
    """Where each rank's share begins if they lie end to end, and then their total."""
    each, larger = divmod(samples, world_size)
    ranks = np.arange(world_size + 1)
    return ranks * each + np.minimum(ranks, larger)


@dataclass(frozen=True)
class Shares:
    samples: int
    batching: Batching

    @property
    def steps(self) -> int:
        per_step = self.batching.world_size * self.batching.batch_size
        return self.samples // per_step if self.batching.drop_last else -(-self.samples // per_step)

    @property
    def repeats(self) -> int:
        """Batches that must repeat a sample, because there are fewer samples than rank-steps."""
        return max(0, self.steps * self.batching.world_size - self.samples)

    def starts(self) -> Positions:
        return share_starts(self.samples, self.batching.world_size)

    def sizes(self) -> Positions:
        return np.diff(self.starts())

    def delivered(self, steps: int) -> int:
        """How many samples the ranks together have had after `steps` steps."""
        return int(self.taken(self.sizes(), steps).sum())

    def taken(self, size: int | Positions, step: int | Positions) -> Positions:
        """How much of a share of `size` is delivered after `step` steps.

        Batches are full for as long as that leaves one sample for each remaining step.
        """
        full = np.asarray(step) * self.batching.batch_size
        if self.batching.drop_last:
            return np.broadcast_arrays(full, size)[0]
        held_back = np.minimum(self.steps, size) - step
        return np.asarray(np.minimum(full, size - np.maximum(held_back, 0)))
