"""Batches for one rank, prefetched, with a place that can be saved and restored."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any, Literal, get_args

import torch.utils.data

from shardprep.errors import OptionError
from shardprep.interface.options import one_of, whole_number
from shardprep.read import wrappers
from shardprep.read.dataset import Dataset
from shardprep.read.delivery import Delivery
from shardprep.read.devices import Device, find_device
from shardprep.read.ranks import Ranks
from shardprep.read.schedule import Schedule
from shardprep.read.shares import Batching
from shardprep.read.state import Shuffling, State, parse_state
from shardprep.read.view import Mix, View
from shardprep.read.worker_link import WorkerLink

OnError = Literal["fail", "skip"]

_BATCH_SIZE = 64


class Loader(torch.utils.data.IterableDataset[Any]):
    """In an epoch the ranks together get every sample once, each in `len(loader)` steps.

    After an epoch's last batch, the next loop is the next epoch. After leaving early, it starts
    where this one did.
    """

    batch_sampler = None  # Lightning asks whatever has a `sampler` for this too.
    _all_delivered: bool
    _turn: object

    def __init__(
        self,
        dataset: Dataset | Mix,
        *,
        batch_size: int | None,
        shuffle: Shuffling,
        seed: int,
        drop_last: bool,
        rank: int | None,
        world_size: int | None,
        num_workers: int,
        with_ids: bool,
        max_batch_length: int | None,
        samples_per_epoch: int | None,
        device: Device | None,
        on_error: OnError,
    ) -> None:
        one_of("shuffle", shuffle, [False, True, "full"])
        one_of("on_error", on_error, get_args(OnError))
        self.dataset = dataset
        view = dataset if isinstance(dataset, Mix) else View(dataset)
        if batch_size is None and max_batch_length is None:
            batch_size = _BATCH_SIZE
        self.batch_size = _optional("batch_size", batch_size)
        if self.batch_size:
            view.datasets[0].collate.check_batch_size(self.batch_size)
        self._schedule = self._latest = Schedule(
            view,
            self.batch_size,
            bool(drop_last),
            _optional("max_batch_length", max_batch_length),
            _optional("samples_per_epoch", samples_per_epoch),
        )
        self._ranks = Ranks(rank, world_size)
        self._link = WorkerLink()
        self._read_ahead = False
        threads = max(1, whole_number("num_workers", num_workers, 0))
        self._delivery = Delivery(threads, with_ids, find_device(device), on_error == "skip")
        seed = whole_number("seed", seed, -(2**63))
        self._move_to(self._schedule.start("full" if shuffle == "full" else bool(shuffle), seed))
        if drop_last and self._ranks.known and not len(self):
            warnings.warn(
                f"drop_last=True leaves no batch: {self._start.samples_per_epoch:,} samples do not "
                f"fill one on each of {self.world_size} ranks.",
                stacklevel=3,
            )

    def __len__(self) -> int:
        """The steps of a whole epoch, which are the same on every rank."""
        varies = self._schedule.by_length and not self._schedule.view.is_whole(self._start)
        if varies and wrappers.in_lightning_fit():
            warnings.warn(
                "with max_batch_length, these epochs differ in steps. Lightning will cut each to "
                "the length of the first, so longer ones lose their last batches.",
                stacklevel=2,
            )
        return self._schedule.steps(self._start, self.world_size)

    @property
    def rank(self) -> int:
        return self._ranks.find()[0]

    @property
    def world_size(self) -> int:
        return self._ranks.find()[1]

    @property
    def epoch(self) -> int:
        reported = self._link.reported()
        return self._start.epoch if reported is None else reported

    @property
    def skipped(self) -> int:
        """The damaged samples that `on_error="skip"` has met on this rank."""
        return self._delivery.skipped

    @property
    def sampler(self) -> "Loader":
        """Where trainers such as Lightning's look for `set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Choose the next loop's epoch. A restored place is kept if it lies in that epoch."""
        epoch = whole_number("epoch", epoch, 0)
        if wrappers.in_accelerate_loop():
            # Accelerate counts from 0 in each process, which would undo a restored place.
            self._refuse_lossy_sharing()
            self._read_ahead = True
            return
        self._follow_link()
        if epoch != self._start.epoch or self._all_delivered:
            self._begin(epoch)
        self._link.announce(self._start)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch delivered. It is small, JSON, and alike on all ranks."""
        ahead = self._read_ahead and not wrappers.in_accelerate()
        if not wrappers.in_worker() and (ahead or self._link.reported() is not None):
            raise OptionError(
                "a DataLoader reads this loader ahead of your loop, so its place is unknown.\n"
                "Loop over the loader itself, or save the state of a StatefulDataLoader around it."
            )
        self._follow_link()
        state = self._start
        return (state.after(self._batching, self._delivered) if self._batching else state).as_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on with exactly the unseen samples, even at another world size or batch size."""
        # An epoch that began before an append ends on the shards that it began with.
        schedule = self._latest.as_of(state.get("dataset") if isinstance(state, Mapping) else None)
        own = schedule.start(self._start.shuffle, self._start.seed)
        saved = parse_state(state, own, schedule.by_length)
        self._schedule = schedule if saved.legs else self._latest
        self._restore(saved if saved.legs else self._start_of(saved.epoch))
        if wrappers.in_lightning_fit() and self._start.legs:
            allowed = max(0, len(self) - sum(leg.steps for leg in self._start.legs))
            if (lost := self._steps_left() - allowed) > 0:
                warnings.warn(
                    "Lightning keeps its count of batches from before the change of world size or "
                    f"batch size, so it will end this epoch {lost:,} steps early. "
                    "Resume from the end of an epoch to see every sample.",
                    stacklevel=2,
                )

    def skip_to_batch(self, batch_idx: int, intended_batch_size: int) -> None:
        """Start the next loop `batch_idx * intended_batch_size` samples into this epoch.

        Those are counted over all ranks, so give the global batch size.
        """
        if self._schedule.by_length:
            raise OptionError("batches by length have no one size; resume with load_state_dict.")
        skipped = whole_number("batch_idx", batch_idx, 0)
        skipped *= whole_number("intended_batch_size", intended_batch_size, 0)
        start = self._start.start_of(self.epoch)
        self._restore(start.skipping(skipped, self._schedule.batching(start, self.world_size)))

    def normalize(self, batch: Any) -> Any:
        """Normalise a batch that was read with `normalize=False`, on the device where it lies."""
        return self._schedule.view.datasets[0].normalize(batch)

    def __iter__(self) -> Iterator[Any]:
        # A generator, so that the epoch can be set until the first batch, as Lightning does.
        rank, world_size = self._ranks.find()
        self._refuse_lossy_sharing()
        if wrappers.is_spare_worker():
            return
        self._read_ahead = wrappers.in_accelerate()
        self._follow_link()
        # A caller that counts `len(loader)` steps never asks for the one that would end the loop.
        if self._all_delivered:
            self._begin(self._start.epoch + 1)
        self._move_to(self._start, batching := self._schedule.batching(self._start, world_size))
        earlier, first_step = self._start.split_at(batching)
        turn, order = self._turn, self._schedule.order(self._start, earlier, batching)
        self._link.announce(self._start)
        self._link.report(self._start.epoch + (first_step == order.steps))
        if order.repeats:
            warnings.warn(
                f"{order.samples:,} samples cannot give {world_size} ranks the same "
                f"number of batches, so this epoch repeats {order.repeats}. "
                "Pass drop_last=True to drop samples instead.",
                stacklevel=2,
            )
        view, stretches = self._schedule.view, order.stretches(rank, first_step)
        with closing(self._delivery.batches(view, stretches, batching, self._start.key)) as batches:
            for batch in batches:
                if turn is self._turn:
                    self._delivered += 1
                    self._all_delivered = first_step + self._delivered == order.steps
                    if self._all_delivered:
                        self._link.report(self._start.epoch + 1)
                yield batch
        if turn is self._turn:
            self._begin(self._start.epoch + 1)
            self._link.announce(self._start)

    def _refuse_lossy_sharing(self) -> None:
        uneven = self._schedule.by_length or self._delivery.skips
        wrappers.refuse_lossy_sharing(self.world_size, uneven, self._link.sharing)

    def _steps_left(self) -> int:
        batching = self._schedule.batching(self._start, self.world_size)
        earlier, taken = self._start.split_at(batching)
        return self._schedule.order(self._start, earlier, batching).steps - taken

    def _restore(self, state: State) -> None:
        self._move_to(state)
        self._read_ahead = False
        self._link.announce(state, restored=True)
        if wrappers.in_worker():
            # After an epoch's end, torchdata restores workers only to replace them with new ones.
            self._link.report(state.epoch + (not self._steps_left()))

    def _follow_link(self) -> None:
        """Go to the epoch that the original has chosen, or that other copies have reached."""
        epoch = self._link.announced()
        epoch = self._link.reported() if epoch is None else epoch
        if epoch is not None and (epoch != self._start.epoch or self._all_delivered):
            self._begin(epoch)

    def _begin(self, epoch: int) -> None:
        self._schedule = self._latest
        self._move_to(self._start_of(epoch))

    def _start_of(self, epoch: int) -> State:
        return self._schedule.start(self._start.shuffle, self._start.seed).start_of(epoch)

    def _move_to(self, state: State, batching: Batching | None = None) -> None:
        self._start: State = state
        self._batching = batching
        self._delivered = 0
        self._all_delivered = False
        self._turn = object()  # A loop that began earlier no longer moves the state.


def _optional(name: str, value: int | None) -> int | None:
    return None if value is None else whole_number(name, value, 1)
