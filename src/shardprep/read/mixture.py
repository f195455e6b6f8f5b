"""The sequence of a mix. Each source is an endless stream of passes, which epochs take in turn."""

import functools
import itertools
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from shardprep.interface.hashing import derive_key
from shardprep.read.permutation import Positions, scaled
from shardprep.read.sequences import EpochSequence
from shardprep.read.shares import share_starts


class Stream(NamedTuple):
    samples: int
    weight: Fraction
    arrange: Callable[[int, Positions], EpochSequence]
    """From the number of a pass and the ranks' shares of it, that pass's sequence."""


class Mixture(EpochSequence):
    """Samples are numbered through the sources end to end.

    Which samples an epoch draws ignores the ranks, so resizing a job loses and repeats none.
    """

    dealt = False

    def __init__(self, streams: list[Stream], epoch: int, starts: Positions, window: int) -> None:
        self.widest_window = window
        self._epoch = epoch
        self._starts = starts
        length, weights = int(starts[-1]), [stream.weight for stream in streams]
        firsts, stops = (_draws_among(number * length, weights) for number in (epoch, epoch + 1))
        ranks = len(self._starts) - 1
        self._draws = [_Draws(*each, ranks) for each in zip(streams, firsts, stops, strict=True)]
        self._bases = list(itertools.accumulate((each.samples for each in streams), initial=0))

    def samples_at(self, places: Positions) -> Positions:
        # The epoch's draws, sorted by source, are dealt to the ranks. Each rank then spreads every
        # source evenly over the turns that earlier sources left, so each batch has the weights.
        world_size = len(self._starts) - 1
        ranks = self._starts.searchsorted(places, "right") - 1
        turns, left = places - self._starts[ranks], np.diff(self._starts)[ranks]
        samples, rows, dealt = np.empty_like(places), np.arange(len(places)), 0
        for draws, base in zip(self._draws, self._bases, strict=False):
            first = (ranks - dealt) % world_size
            own = -((first - draws.count) // world_size)
            # Or a rare source would always come last, where drop_last would take it.
            phase = (derive_key("phase", self._epoch, base) >> 1) % left
            before = scaled(turns, own, left, phase)
            now = scaled(turns + 1, own, left, phase) > before
            samples[rows[now]] = base + draws.samples_at(first[now] + before[now] * world_size)
            rows, ranks, turns, left = (
                each[~now] for each in (rows, ranks, turns - before, left - own)
            )
            dealt += draws.count
        return samples


def _draws_among(total: int, weights: list[Fraction]) -> Iterator[int]:
    """How many of a mix's first `total` draws each source gives. None falls as `total` grows."""
    for number, weight in enumerate(weights):
        count = total * weight // sum(weights[number:]) if weight else 0
        yield count
        total -= count


class _Draws:
    """What one epoch takes of a stream, numbered from 0 in the order of delivery."""

    def __init__(self, stream: Stream, first: int, stop: int, world_size: int) -> None:
        self._stream = stream
        self._first = first
        self._world_size = world_size
        self._pass = functools.lru_cache(2)(
            functools.partial(_part_of_pass, stream, first, stop, world_size)
        )
        self.count = stop - first

    def samples_at(self, draws: Positions) -> Positions:
        passes, within = np.divmod(self._first + draws, self._stream.samples)
        samples = np.empty_like(draws)
        by_pass = np.argsort(passes, kind="stable")
        for rows in np.split(by_pass, np.flatnonzero(np.diff(passes[by_pass])) + 1):
            if len(rows):
                starts, sequence = self._pass(passes.item(rows[0]))
                turns, shares = np.divmod(within[rows] - starts[0], self._world_size)
                places = starts[shares] + turns
                ascending = np.argsort(places, kind="stable")
                samples[rows[ascending]] = sequence.samples_at(places[ascending])
        return samples


def _part_of_pass(
    stream: Stream, first: int, stop: int, world_size: int, number: int
) -> tuple[Positions, EpochSequence]:
    begin = max(0, first - number * stream.samples)
    end = min(stream.samples, stop - number * stream.samples)
    starts = begin + share_starts(end - begin, world_size)
    # A pass that spans epochs must be the same in each, whatever their ranks.
    whole = end - begin == stream.samples
    return starts, stream.arrange(number, starts if whole else share_starts(stream.samples, 1))
