"""From the samples that the order names to batches, on background threads."""

import itertools
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from shardprep.read.dataset import Dataset
from shardprep.read.fetch import OpenShards
from shardprep.read.located import Located
from shardprep.read.order import Stretch
from shardprep.read.prefetch import prefetched
from shardprep.read.selection import Selection


def assemble(
    dataset: Dataset, stretches: Iterator[Stretch], threads: int, with_ids: bool
) -> Generator[Any, None, None]:
    """The batches in order. Closing this ends its threads and closes its files."""
    shards = OpenShards(dataset.catalog.folder)

    def select(stretch: Stretch) -> list[Selection]:
        located = Located(dataset.catalog, stretch.samples)
        return [Selection(shards, located, *span) for span in itertools.pairwise(stretch.bounds)]

    def collate(selection: Selection) -> Any:
        batch = dataset.collate.assemble(selection)
        return (selection.ids(), batch) if with_ids else batch

    with closing(shards), closing(prefetched(select, stretches, 1, 1)) as selected:
        yield from prefetched(
            collate, itertools.chain.from_iterable(selected), threads, threads + 1
        )
