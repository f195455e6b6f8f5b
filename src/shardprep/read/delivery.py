"""What a loader does to batches on their way to the loop: skipping damage, and moving them."""

import warnings
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import torch

from shardprep.read.assembly import Assembly
from shardprep.read.devices import Transfer
from shardprep.read.order import Stretch
from shardprep.read.salvage import Salvage
from shardprep.read.shares import Batching
from shardprep.read.view import View

Batches = Generator[Any, None, None]


@dataclass
class Delivery:
    threads: int
    with_ids: bool
    device: torch.device | None
    skips: bool
    skipped: int = 0

    def batches(
        self, view: View, stretches: Iterator[Stretch], batching: Batching, epoch_key: int
    ) -> Batches:
        collator, transfer = view.datasets[0].collate, None
        if self.device:
            raw = view.datasets[0].raw_collator()
            collator, transfer = raw or collator, Transfer(self.device, raw and raw.normalize)
        keep_full = batching.drop_last and not batching.max_length
        salvage = Salvage(view, keep_full) if self.skips else None
        assembly = Assembly(
            view,
            collator,
            with_ids=self.with_ids,
            epoch_key=epoch_key,
            salvage=salvage,
            finish=transfer and transfer.pin,
        )
        batches = assembly.batches(stretches, self.threads, batching.batch_size)
        return self._finished(batches, salvage, transfer) if salvage or transfer else batches

    def _finished(
        self, batches: Batches, salvage: Salvage | None, transfer: Transfer | None
    ) -> Batches:
        with closing(batches):
            for batch in batches:
                while salvage and salvage.losses:
                    self.skipped += salvage.losses.popleft()
                while salvage and salvage.faults:
                    warnings.warn(f"skipping samples: {salvage.faults.popleft()}", stacklevel=3)
                if transfer:
                    batch = (batch[0], transfer(batch[1])) if self.with_ids else transfer(batch)
                yield batch
