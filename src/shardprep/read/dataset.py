"""A prepared dataset, by position or id."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch.utils.data

from shardprep.errors import UnknownSampleError
from shardprep.format.ids import ids_in
from shardprep.format.layout import shard_name, shard_of_key
from shardprep.format.members import FIELDS, decode_members
from shardprep.interface import EPOCH_KEY, Collator, Members, Recipe, Sample
from shardprep.interface.buffers import BufferPool
from shardprep.interface.hashing import derive_key
from shardprep.interface.options import whole_number
from shardprep.read.catalog import Catalog
from shardprep.read.fetch import OpenShards
from shardprep.read.located import Located
from shardprep.read.selection import Selection


class Dataset(torch.utils.data.Dataset[Sample]):
    """A map-style dataset, safe to use from threads and from forked or spawned workers."""

    def __init__(
        self, catalog: Catalog, recipe: Recipe, collator: Collator, max_open_files: int | None
    ) -> None:
        self.catalog = catalog
        self.manifest = catalog.manifest
        self.recipe = recipe
        """The recipe with the options that made this dataset."""
        self.collate = collator
        """Makes a batch of a list of samples; a DataLoader's `collate_fn`."""
        self.set_epoch(0)
        self.block_memory = BufferPool()
        self.max_open_files = max_open_files
        self._shards = OpenShards(catalog.folder, max_open_files)

    def __repr__(self) -> str:
        return f"<{self.recipe.name} dataset of {len(self):,} samples at {self._label}>"

    def __len__(self) -> int:
        return self.manifest.samples

    def __getitem__(self, key: int | str) -> Sample:
        """The sample at a position, or with an id."""
        located = Located(self.catalog, np.array([self._position(key)]))
        selection = Selection(self._shards, located, 0, 1)
        return self._sample(*selection.record(0), selection.id_of(0))

    def __iter__(self) -> Iterator[Sample]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, sample_id: object) -> bool:
        return isinstance(sample_id, str) and self.catalog.find(sample_id) is not None

    def ids(self) -> Iterator[str]:
        """Every id in order, from the indexes alone."""
        for index in map(self.catalog.table.index, self.catalog.table.with_samples()):
            yield from map(index.id_of, range(index.totals.samples))

    def names(self) -> tuple[str, ...]:
        """The fields of a sample."""
        return self.collate.names() or tuple(name for name in self[0] if name != "__id__")

    def has_name(self, name: str) -> bool:
        return name in self.names()

    def normalize(self, batch: Any) -> Any:
        """Normalise a batch that was read with `normalize=False`, on the device where it lies."""
        return self.collate.normalize(batch)

    @property
    def shard_urls(self) -> list[str]:
        """The shards in order, for `webdataset.WebDataset`."""
        numbers = self.catalog.table.with_samples()
        return [self.catalog.folder.address(shard_name(number)) for number in numbers]

    def decode(self, records: Iterable[Mapping[str, Any]]) -> Iterator[Sample]:
        """A WebDataset stage, for `compose`: records in, samples as `dataset[i]` gives them out."""
        for record in records:
            members = decode_members(record)
            first_row = self.catalog.table.first_rows.item(shard_of_key(record["__key__"]))
            for slot, sample_id in enumerate(ids_in(members[FIELDS], first_row)):
                yield self._sample(members, slot, sample_id)

    def set_epoch(self, epoch: int, seed: int = 0) -> None:
        """Draw live jitter as a loader would in this epoch. A loader needs no such call."""
        self._epoch_key = derive_key(seed, whole_number("epoch", epoch, 0))

    def close(self) -> None:
        """Close the shards that are open. Reading opens them again."""
        self._shards.close()

    @property
    def _label(self) -> str:
        return self.catalog.folder.label()

    def _sample(self, members: Members, slot: int, sample_id: str) -> Sample:
        sample = self.collate.sample({**members, EPOCH_KEY: self._epoch_key}, slot)
        return {**sample, "__id__": sample_id}

    def _position(self, key: int | str) -> int:
        if isinstance(key, str):
            if (found := self.catalog.find(key)) is None:
                raise UnknownSampleError(f"{self._label} has no sample with the id {key!r}.")
            return found
        position = operator.index(key)
        if not -len(self) <= position < len(self):
            raise UnknownSampleError(
                f"{self._label} has {len(self):,} samples, so none at position {position}."
            )
        return position % len(self)
