"""The shuffle: permute runs of neighbouring samples, then mix the runs within windows.

Each rank reads a contiguous range of the permuted runs, so no two ranks fetch the same bytes.
"""

from typing import NamedTuple

import numpy as np

from shardprep.interface.hashing import derive_key
from shardprep.read.permutation import Positions, permute, shuffled_range
from shardprep.read.sequences import EpochSequence

WINDOW_RUNS = 128
_RUN_BYTES = 1 << 20
_LONGEST_RUN = 1024  # Keeps a window of tiny samples from growing with the dataset.
_FEWEST_RUNS = 1024
_FEWEST_BLOCKS_IN_A_RUN = 8  # A run's ends split two blocks, which are then fetched twice.
_LONGEST_RUN_OF_BLOCKS = 1 << 17  # A window is laid out before any index confirms the counts.
_SMALLEST_WINDOW = 1024


def run_length(samples: int, records: int, size: int) -> int:
    """Samples in a run: about 1 MB, or less where that would leave few runs to permute."""
    length = min(_RUN_BYTES * samples // size, samples // _FEWEST_RUNS, _LONGEST_RUN)
    if records < samples:
        length = max(length, _FEWEST_BLOCKS_IN_A_RUN * samples // records)
    return max(1, min(length, _LONGEST_RUN_OF_BLOCKS))


def window_length(run: int) -> int:
    return max(_SMALLEST_WINDOW, WINDOW_RUNS * run)


class Window(NamedTuple):
    start: int
    """Its place in the epoch's sequence."""
    samples: Positions
    """In the order of delivery."""


class Shuffle(EpochSequence):
    """One epoch's sequence of all samples. No window crosses from one rank's share to the next."""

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
