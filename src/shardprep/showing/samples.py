"""Choosing samples, and reading them without torch or their recipe's class."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from shardprep.errors import UnknownSampleError
from shardprep.interface import EPOCH_KEY
from shardprep.interface.hashing import derive_key
from shardprep.interface.preview import StoredSample
from shardprep.read.catalog import Catalog, LocatedSamples
from shardprep.read.fetch import OpenShards, StoredBatch


def spread(total: int, count: int, seed: int) -> list[int]:
    """One position from each of `count` even stretches."""
    count = min(count, total)
    stretches = itertools.pairwise(total * number // count for number in range(count + 1))
    return [start + derive_key(seed, "show", start) % (stop - start) for start, stop in stretches]


def position_of(catalog: Catalog, sample_id: str) -> int:
    if (position := catalog.find(sample_id)) is None:
        raise UnknownSampleError(
            f"{catalog.folder.label()} has no sample with the id {sample_id!r}.\n"
            f"Its ids are like {catalog.index(catalog.table.with_samples()[0]).id_of(0)!r}."
        )
    return position


def read_samples(
    catalog: Catalog, positions: Sequence[int], seed: int
) -> Iterator[tuple[str, StoredSample]]:
    """With their ids, and one at a time, as a sample can be hours of audio."""
    shards = OpenShards(catalog, 1)
    for position in positions:
        located = LocatedSamples(catalog, np.array([position]), catalog.index)
        members, slot = StoredBatch(shards, located, 0, 1).record(0)
        index, within = located.index_of(0)
        slots = index.first_sample_of(index.record_of(within)[0] + 1) - (within - slot)
        columns = {name: index.column(name)[within].tolist() for name in index.column_names}
        members = {**members, EPOCH_KEY: derive_key(seed, 0)}
        yield located.id_of(0), StoredSample(members, slot, slots, columns)
