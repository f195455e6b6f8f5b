"""What the benchmarks need of a contestant."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from torch.utils.data import Dataset, IterableDataset

import shardprep
from scripts.peers.batches import Epochs
from scripts.peers.page_cache import files_in
from scripts.peers.records import numbers_in
from scripts.peers.shuffling import BUFFER_BYTES
from scripts.peers.workloads.workload import Workload


@dataclass
class Contestant(ABC):
    workload: Workload

    name: ClassVar[str]
    form: ClassVar[str]
    """How it stores, reads and shuffles, for the report."""
    worker_counts: ClassVar[tuple[int, ...]] = (1, 2)

    @property
    def folder(self) -> Path:
        return self.workload.dataset

    def stored_bytes(self) -> int:
        return sum(path.stat().st_size for path in files_in(self.folder))

    @abstractmethod
    def loader(self, workers: int) -> Iterable[Any]:
        """Each loop over it is an epoch in a new order."""


class Peer(Contestant):
    worker_counts = (0, 1, 2, 4)
    # The default of Streaming, and what LitData recommends.
    shard_bytes: ClassVar[int] = 64 << 20

    @property
    def folder(self) -> Path:
        return self.workload.folder / self.name

    def loader(self, workers: int) -> Iterable[Any]:
        return self._epochs(workers, self.workload.collate, self.workload.deliver)

    def order(self) -> Iterable[Sequence[int]]:
        """The numbers of the samples in each batch of an epoch."""
        return self._epochs(0, numbers_in, list)

    def buffer_size(self) -> int:
        dataset = shardprep.info(self.workload.dataset)
        return BUFFER_BYTES * dataset["samples"] // dataset["bytes"]

    @abstractmethod
    def write(self, folder: Path, records: Iterable[bytes]) -> None:
        """With the peer's own writer, into a new folder."""

    @abstractmethod
    def records(self) -> Dataset:
        """Shuffled if it is iterable. Otherwise the DataLoader draws from it uniformly."""

    def _epochs(self, workers: int, collate: Callable, deliver: Callable) -> Epochs:
        records, size = self.records(), self.workload.batch_size
        shuffle = not isinstance(records, IterableDataset)
        return Epochs(
            records, workers, deliver, batch_size=size, shuffle=shuffle, collate_fn=collate
        )
