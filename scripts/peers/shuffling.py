"""The shuffle of the peers that read shards from end to end, and a measure of any shuffle."""

import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from torch.utils.data import IterableDataset

from scripts.peers.records import Record

# shardprep mixes about 128 runs of up to 1 MB at a time.
BUFFER_BYTES = 128 << 20
_CLASSES = 100


class Buffered(IterableDataset):
    """Each record takes a random one's place in a buffer. Every worker has its own."""

    def __init__(self, epoch: Callable[[], Iterator[Record]], size: int) -> None:
        self._epoch, self._size = epoch, size

    def __iter__(self) -> Iterator[Record]:
        records, size, draw = self._epoch(), self._size, random.random
        buffer = list(itertools.islice(records, size))
        for record in records:
            place = int(size * draw())
            yield buffer[place]
            buffer[place] = record
        random.shuffle(buffer)
        while buffer:
            yield buffer.pop()


def mixing(batches: Iterable[Sequence[int]], samples: int) -> float:
    """Were the dataset sorted into 100 classes: those in a batch, over a uniform draw's."""
    batches = [np.asarray(numbers) for numbers in batches]
    ends = np.cumsum([len(numbers) for numbers in batches])
    uniform = np.split(np.random.default_rng(0).permutation(samples), ends[:-1])
    found, possible = (
        sum(len(np.unique(numbers * _CLASSES // samples)) for numbers in epoch)
        for epoch in (batches, uniform)
    )
    return found / possible
