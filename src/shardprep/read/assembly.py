"""From the samples that the order names to batches, on background threads."""

import functools
import itertools
import operator
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any

from shardprep.interface import EPOCH_KEY
from shardprep.read.blocks import load_blocks
from shardprep.read.dataset import Dataset
from shardprep.read.fetch import OpenShards
from shardprep.read.located import Located
from shardprep.read.order import Stretch
from shardprep.read.prefetch import prefetched
from shardprep.read.selection import Selection

# Handing work to a thread costs as much as gathering a small batch from blocks.
_BLOCK_BYTES_IN_A_TASK = 200_000

Span = tuple[int, int]
Task = Callable[[], list[Any]]


def assemble(
    dataset: Dataset, stretches: Iterator[Stretch], threads: int, with_ids: bool, epoch_key: int
) -> Generator[Any, None, None]:
    """The batches in order. Closing this ends its threads and closes its files."""
    shards = OpenShards(dataset.catalog.folder, dataset.max_open_files)
    plan = functools.partial(_tasks_for, dataset, shards, with_ids, epoch_key)
    with closing(shards), closing(prefetched(plan, stretches, threads=1, ahead=1)) as planned:
        tasks = itertools.chain.from_iterable(planned)
        with closing(prefetched(operator.call, tasks, threads, ahead=threads + 1)) as done:
            yield from itertools.chain.from_iterable(done)


def _tasks_for(
    dataset: Dataset, shards: OpenShards, with_ids: bool, epoch_key: int, stretch: Stretch
) -> list[Task]:
    located = Located(dataset.catalog, stretch.samples)
    spans = list(itertools.pairwise(stretch.bounds))
    together = 1
    if dataset.recipe.blocks:
        blocks, slots = load_blocks(shards, located, dataset.block_memory)
        gather = dataset.collate.gatherer({**blocks, EPOCH_KEY: epoch_key})
        batch_bytes = stretch.bounds[1] * dataset.manifest.bytes // len(dataset)
        together = max(1, _BLOCK_BYTES_IN_A_TASK // batch_bytes)

    def batch_at(start: int, stop: int) -> Any:
        if dataset.recipe.blocks:
            batch = gather(slots[start:stop])
        else:
            batch = dataset.collate.assemble(Selection(shards, located, start, stop))
        return (located.ids(start, stop), batch) if with_ids else batch

    def task(own: list[Span]) -> Task:
        return lambda: list(itertools.starmap(batch_at, own))

    return [task(spans[first : first + together]) for first in range(0, len(spans), together)]
