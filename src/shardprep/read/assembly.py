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

# A smaller batch is gathered from its blocks by the caller's thread. That takes microseconds, and
# on another thread it would cost as much again in passing the GIL back and forth.
_SMALLEST_HANDED_OVER = 100_000

Task = Callable[[], Any]


def assemble(
    dataset: Dataset,
    stretches: Iterator[Stretch],
    threads: int,
    batch_size: int,
    with_ids: bool,
    epoch_key: int,
) -> Generator[Any, None, None]:
    """The batches in order. Closing this ends its threads and closes its files."""
    shards = OpenShards(dataset.catalog.folder, dataset.max_open_files)
    batch_bytes = batch_size * dataset.manifest.bytes // len(dataset)
    plan = functools.partial(_tasks_for, dataset, shards, with_ids, epoch_key)
    with closing(shards), closing(prefetched(plan, stretches, threads=1, ahead=1)) as planned:
        tasks = itertools.chain.from_iterable(planned)
        if dataset.recipe.blocks and batch_bytes < _SMALLEST_HANDED_OVER:
            yield from map(operator.call, tasks)
        else:
            yield from prefetched(operator.call, tasks, threads, ahead=threads + 1)


def _tasks_for(
    dataset: Dataset, shards: OpenShards, with_ids: bool, epoch_key: int, stretch: Stretch
) -> list[Task]:
    located = Located(dataset.catalog, stretch.samples)
    if dataset.recipe.blocks:
        blocks, slots = load_blocks(shards, located, dataset.block_memory)
        gather = dataset.collate.gatherer({**blocks, EPOCH_KEY: epoch_key})

    def batch_at(start: int, stop: int) -> Any:
        if dataset.recipe.blocks:
            batch = gather(slots[start:stop])
        else:
            batch = dataset.collate.assemble(Selection(shards, located, start, stop))
        return (located.ids(start, stop), batch) if with_ids else batch

    return [functools.partial(batch_at, *span) for span in itertools.pairwise(stretch.bounds)]
