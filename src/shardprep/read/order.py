"""An epoch's order: which sample stands at each place, before the ranks share the places out.

Input order, the two shuffles and a mix differ only in this, so they all resume the same way. It is
arithmetic with no I/O, and no sequence holds a whole epoch in memory. Checkpoints rely on the order
that a seed gives, so it must never change.
"""

from __future__ import annotations

import functools
import itertools
import math
import sys
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardprep.interface.hashing import derive_key, scramble

Positions = NDArray[np.int64]

_RUNS_IN_AN_ORDERED_CHUNK = 16
_SHORTEST_ORDERED_CHUNK = 1024
_SAMPLES_IN_A_UNIFORM_CHUNK = 256  # Each can bring a whole block with it.
WINDOW_RUNS = 128
_RUN_BYTES = 1 << 20
_LONGEST_RUN = 1024  # Keeps a window of tiny samples from growing with the dataset.
_FEWEST_RUNS = 1024
_FEWEST_BLOCKS_IN_A_RUN = 8  # A run's ends split two blocks, which are then fetched twice.
_LONGEST_RUN_OF_BLOCKS = 1 << 17  # A window is laid out before any index confirms the counts.
_SMALLEST_WINDOW = 1024
_ROUNDS = 8
_MOST_SORTED = 4096  # A Feistel network over few values favours some permutations.


class EpochSequence:
    """The samples in input order, where `run` of them make a run. Subclasses reorder them."""

    dealt = True
    """Whether ranks take places in turn. If not, each takes one contiguous share."""

    def __init__(self, run: int) -> None:
        self.widest_window = max(_SHORTEST_ORDERED_CHUNK, _RUNS_IN_AN_ORDERED_CHUNK * run)
        """How many places are worth fetching together."""

    def window_end(self, place: int) -> int:
        """Return the next place whose samples lie elsewhere in storage."""
        return sys.maxsize

    def samples_at(self, places: Positions) -> Positions:
        """Return the samples at these ascending places."""
        return places


Arrange = Callable[[Positions], EpochSequence]
"""It makes a sequence, given where each rank's share of it starts and then its length."""


class UniformShuffle(EpochSequence):
    """One permutation of all samples, with no regard for where they lie."""

    dealt = False

    def __init__(self, samples: int, key: int) -> None:
        self._samples = samples
        self._key = key
        self.widest_window = _SAMPLES_IN_A_UNIFORM_CHUNK

    def samples_at(self, places: Positions) -> Positions:
        return permute(places, self._samples, self._key)


def run_length(samples: int, records: int, size: int) -> int:
    """Return the samples in a run: about 1 MB, or less where few runs would be left to permute."""
    length = min(_RUN_BYTES * samples // size, samples // _FEWEST_RUNS, _LONGEST_RUN)
    if records < samples:
        length = max(length, _FEWEST_BLOCKS_IN_A_RUN * samples // records)
    return max(1, min(length, _LONGEST_RUN_OF_BLOCKS))


def window_length(run: int) -> int:
    return max(_SMALLEST_WINDOW, WINDOW_RUNS * run)


class Window(NamedTuple):
    start: int
    """Its first place in the epoch's sequence."""
    samples: Positions
    """Its samples, in the order of delivery."""


class WindowShuffle(EpochSequence):
    """The usual shuffle: permute runs of neighbouring samples, then mix them within windows.

    Each rank reads a contiguous range of the permuted runs, and no window crosses from one rank's
    share to the next, so no two ranks fetch the same bytes.
    """

    dealt = False

    def __init__(self, run: int, share_starts: Positions, key: int, window: int) -> None:
        self._run = run
        self._share_starts = share_starts
        self._samples = int(share_starts[-1])
        self._key = key
        self._last: Window | None = None
        self.widest_window = window

    def window_end(self, place: int) -> int:
        window = self._window(place)
        return window.start + len(window.samples)

    def samples_at(self, places: Positions) -> Positions:
        pieces = []
        while len(places):
            window = self._window(int(places[0]))
            inside = int(places.searchsorted(window.start + len(window.samples)))
            pieces.append(window.samples[places[:inside] - window.start])
            places = places[inside:]
        return np.concatenate(pieces) if pieces else places

    def _window(self, place: int) -> Window:
        if self._last and 0 <= place - self._last.start < len(self._last.samples):
            return self._last
        share = int(self._share_starts.searchsorted(place, "right")) - 1
        first, stop = self._share_starts[share : share + 2].tolist()
        # Equal windows, or the last of a share could be too small to mix anything.
        count = -(-(stop - first) // self.widest_window)
        width = -(-(stop - first) // count)
        start = place - (place - first) % width
        in_runs = self._permuted_runs(start, min(start + width, stop))
        mixed = shuffled_range(len(in_runs), derive_key(self._key, "window", start))
        self._last = Window(start, in_runs[mixed])
        return self._last

    def _permuted_runs(self, start: int, stop: int) -> Positions:
        runs, within = np.divmod(np.arange(start, stop), self._run)
        moved = np.arange(runs[0], runs[-1] + 1)
        whole_runs = self._samples // self._run
        whole = moved < whole_runs  # A last, shorter run stays last.
        moved[whole] = permute(moved[whole], whole_runs, self._key)
        # Turning the dataset moves the runs' edges, so neighbours part from epoch to epoch.
        turn = derive_key(self._key, "turn") % self._samples
        return np.asarray((moved[runs - runs[0]] * self._run + within + turn) % self._samples)


class MixSource(NamedTuple):
    """One dataset of a mix. It is an endless stream of passes, which epochs take in turn."""

    samples: int
    weight: Fraction
    arrange: Callable[[int, Positions], EpochSequence]
    """It returns the sequence of a pass, given its number and the ranks' shares of it."""


class MixSequence(EpochSequence):
    """An epoch of a mix, whose samples are numbered through the sources end to end.

    Which samples an epoch draws ignores the ranks, so resizing a job loses and repeats none.
    """

    dealt = False

    def __init__(
        self, streams: list[MixSource], epoch: int, starts: Positions, window: int
    ) -> None:
        self.widest_window = window
        self._epoch = epoch
        self._starts = starts
        length, weights = int(starts[-1]), [stream.weight for stream in streams]
        firsts, stops = (
            _draws_per_source(number * length, weights) for number in (epoch, epoch + 1)
        )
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


def _draws_per_source(total: int, weights: list[Fraction]) -> Iterator[int]:
    """Yield each source's count among a mix's first `total` draws. None falls as that grows."""
    for number, weight in enumerate(weights):
        count = total * weight // sum(weights[number:]) if weight else 0
        yield count
        total -= count


class _Draws:
    """What one epoch takes of a source, numbered from 0 in the order of delivery."""

    def __init__(self, stream: MixSource, first: int, stop: int, world_size: int) -> None:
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
    stream: MixSource, first: int, stop: int, world_size: int, number: int
) -> tuple[Positions, EpochSequence]:
    """Return the ranks' shares of what an epoch takes of one pass, and that pass's sequence."""
    begin = max(0, first - number * stream.samples)
    end = min(stream.samples, stop - number * stream.samples)
    starts = begin + share_starts(end - begin, world_size)
    # A pass that spans epochs must be the same in each, whatever their ranks.
    whole = end - begin == stream.samples
    return starts, stream.arrange(number, starts if whole else share_starts(stream.samples, 1))


def share_starts(samples: int, world_size: int) -> Positions:
    """Return where each rank's share begins if they lie end to end, and then their total."""
    each, larger = divmod(samples, world_size)
    ranks = np.arange(world_size + 1)
    return ranks * each + np.minimum(ranks, larger)


def scaled(
    values: Positions, times: int | Positions, over: int | Positions, plus: int | Positions = 0
) -> Positions:
    """Return `(values * times + plus) // over`, even where the product would overflow."""
    if int(np.abs(values).max(initial=0)) * int(np.max(times, initial=0)) < 2**62:
        return np.asarray((values * times + plus) // over)
    return np.asarray((values.astype(object) * times + plus) // over, np.int64)


def shuffled_range(count: int, key: int) -> Positions:
    """Return a whole permutation of `range(count)`, for counts that fit in memory."""
    # Distinct values scramble to distinct values, so the sort has no ties to break.
    return np.argsort(scramble(np.arange(count, dtype=np.uint64), key))


def permute(values: Positions, count: int, key: int) -> Positions:
    """Return where a permutation of `range(count)` sends `values`, without making all of it."""
    if count <= _MOST_SORTED:
        return shuffled_range(count, key)[values]
    side = np.uint64(math.isqrt(count - 1) + 1)
    keys = [derive_key(key, number) for number in range(_ROUNDS)]
    result = values.astype(np.uint64)
    outside = np.arange(len(result))
    while len(outside):  # The network permutes a whole square; walk until back inside our range.
        result[outside] = _feistel(result[outside], side, keys)
        outside = outside[result[outside] >= count]
    return result.astype(np.int64)


def _feistel(values: NDArray[np.uint64], side: np.uint64, keys: list[int]) -> NDArray[np.uint64]:
    left, right = np.divmod(values, side)
    for key in keys:
        left, right = right, (left + (scramble(right, key) >> np.uint64(1))) % side
    return np.asarray(left * side + right)
