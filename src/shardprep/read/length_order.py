"""Batches of similar length. Like the plain order it is arithmetic, but over every length."""

import heapq
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from shardprep.interface.hashing import derive_key, scramble
from shardprep.read.order import Leg, Stretch
from shardprep.read.permutation import Positions, shuffled_range
from shardprep.read.shares import Batching

_CLASS_WIDTH = 50  # Lengths within a 50th of each other count as equal, and are mixed.
_SAMPLES_IN_A_STRETCH = 1024


class LengthOrder:
    """What is left of an epoch after the `earlier` legs. Its count of steps ignores `key`.

    The epoch holds the samples in `drawn`, or else each once.
    """

    def __init__(
        self,
        lengths: Positions,
        earlier: Sequence[Leg],
        batching: Batching,
        key: int | None,
        drawn: Positions | None = None,
    ) -> None:
        lengths = lengths if drawn is None else lengths[drawn]
        self._world_size = batching.world_size
        left = np.arange(len(lengths))
        for leg in earlier:
            samples, batches = _form_batches(lengths, left, leg.batching, key)
            edges = np.zeros(len(samples) + 1, np.int8)
            taken = batches[: leg.steps * leg.batching.world_size]
            edges[taken[:, 0]] += 1
            edges[taken[:, 1]] -= 1
            left = np.sort(samples[np.cumsum(edges[:-1]) == 0])
        self.samples = len(left)
        self._samples, self._batches = _form_batches(lengths, left, batching, key)
        self._samples = self._samples if drawn is None else drawn[self._samples]
        self.steps = -(-len(self._batches) // batching.world_size)
        self.repeats = self.steps * batching.world_size - len(self._batches)

    def stretches(self, rank: int, first_step: int = 0) -> Iterator[Stretch]:
        numbers = np.arange(first_step, self.steps) * self._world_size + rank
        spans = self._batches[numbers % max(1, len(self._batches))]
        together = max(1, _SAMPLES_IN_A_STRETCH * len(self._batches) // max(1, self.samples))
        for first in range(0, len(spans), together):
            batches = [self._samples[start:stop] for start, stop in spans[first : first + together]]
            bounds = [0, *itertools.accumulate(map(len, batches))]
            yield Stretch(np.concatenate(batches), bounds)


def _form_batches(
    lengths: Positions, samples: Positions, batching: Batching, key: int | None
) -> tuple[Positions, Positions]:
    """The samples sorted, and each batch's start and stop among them, in the order of delivery."""
    ceilings = _ceilings(lengths[samples])
    ties = samples if key is None else scramble(samples.astype(np.uint64), key)
    order = np.lexsort((ties, -ceilings))
    spans = _cut(ceilings[order], batching)
    surplus = len(spans) % batching.world_size
    if surplus and not batching.drop_last:
        spans = _split_largest(spans, batching.world_size - surplus)
    batches = np.array(spans, np.int64).reshape(-1, 2)
    if key is not None:
        batches = batches[shuffled_range(len(batches), derive_key(key, "batches"))]
    return samples[order], batches[: len(batches) - surplus] if batching.drop_last else batches


def _ceilings(lengths: Positions) -> Positions:
    """For each length the longest of its class, so that no mixing can overfill a batch."""
    edges = [0]
    while edges[-1] <= lengths.max(initial=0):
        edges.append(edges[-1] + 1 + edges[-1] // _CLASS_WIDTH)
    classes = np.searchsorted(edges, lengths, "right")
    longest = np.ones(len(edges), np.int64)
    np.maximum.at(longest, classes, lengths)
    return longest[classes]


def _cut(descending: Positions, batching: Batching) -> list[tuple[int, int]]:
    assert batching.max_length
    spans, start = [], 0
    while start < len(descending):
        size = min(batching.batch_size, max(1, batching.max_length // descending.item(start)))
        spans.append((start, min(start + size, len(descending))))
        start += size
    return spans


def _split_largest(spans: list[tuple[int, int]], more: int) -> list[tuple[int, int]]:
    """Make `more` batches by halving the fullest, for as long as any has two samples."""
    heap = [(start - stop, start, stop) for start, stop in spans]
    heapq.heapify(heap)
    while more and heap[0][0] < -1:
        _, start, stop = heapq.heappop(heap)
        for half in itertools.pairwise([start, (start + stop) // 2, stop]):
            heapq.heappush(heap, (half[0] - half[1], *half))
        more -= 1
    return sorted((start, stop) for _, start, stop in heap)
