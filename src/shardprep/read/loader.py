"""Batches for one rank, prefetched, with a place that can be saved and restored."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import torch.utils.data

from shardprep.errors import OptionError
from shardprep.interface.options import one_of, whole_number
from shardprep.read import trainers
from shardprep.read.batches import Delivery, Device, find_device
from shardprep.read.batching import BatchesByCount, BatchesByLength, Batching, Leg, Shares
from shardprep.read.dataset import Dataset
from shardprep.read.mix import Corpus, Mix
from shardprep.read.order import share_starts
from shardprep.read.prefetch import closing_by_exit
from shardprep.read.state import LoaderState, Shuffling, parse_state
from shardprep.read.trainers import Ranks, WorkerLink

OnError = Literal["fail", "skip"]

_BATCH_SIZE = 64
_ONE_LOOP_AT_A_TIME = (
    "Give the inner loop a loader of its own. If the earlier loop is over, delete or close its "
    "iterator before the next begins."
)


@dataclass(eq=False)
class _Loop:
    """How far one loop over a loader has come."""

    schedule: Schedule
    start: LoaderState
    batching: Batching
    steps: int
    delivered: int = 0
    misreported: bool = False
    """Whether `state_dict` has given another loop's place while this one waited."""


class Loader(torch.utils.data.IterableDataset[Any]):
    """In an epoch the ranks together get every sample once, each in `len(loader)` steps.

    After an epoch's last batch, the next loop is the next epoch. After leaving early, it starts
    where this one did. A loop inside another leaves the outer one's place as it was.
    """

    batch_sampler = None  # Lightning asks whatever has a `sampler` for this too.
    _all_delivered: bool
    _place_unknown: bool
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
        corpus = dataset if isinstance(dataset, Mix) else Corpus(dataset)
        if batch_size is None and max_batch_length is None:
            batch_size = _BATCH_SIZE
        self.batch_size = _optional("batch_size", batch_size)
        if self.batch_size:
            corpus.datasets[0].collate.check_batch_size(self.batch_size)
        self._schedule = self._latest = Schedule(
            corpus,
            self.batch_size,
            bool(drop_last),
            _optional("max_batch_length", max_batch_length),
            _optional("samples_per_epoch", samples_per_epoch),
        )
        self._ranks = Ranks(rank, world_size)
        self._link = WorkerLink()
        self._read_ahead = False
        self._open_loops: list[_Loop] = []  # The outermost is first.
        self._newest_loop: _Loop | None = None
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

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_open_loops": []}

    def __len__(self) -> int:
        """The steps of a whole epoch, which are the same on every rank."""
        varies = self._schedule.by_length and not self._schedule.corpus.is_whole(self._start)
        if varies and trainers.in_lightning_fit():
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
    def sampler(self) -> Loader:
        """Where trainers such as Lightning's look for `set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Choose the next loop's epoch. A restored place is kept if it lies in that epoch."""
        epoch = whole_number("epoch", epoch, 0)
        if trainers.in_accelerate_loop():
            # Accelerate counts from 0 in each process, which would undo a restored place.
            self._refuse_lossy_sharing()
            self._read_ahead = True
            return
        self._open_loops, self._place_unknown = [], False
        self._follow_link()
        if epoch != self._start.epoch or self._all_delivered:
            self._begin(epoch)
        self._link.announce(self._start)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch delivered. It is small, JSON, and alike on all ranks."""
        ahead = self._read_ahead and not trainers.in_accelerate()
        if not trainers.in_worker() and (ahead or self._link.reported() is not None):
            raise OptionError(
                "a DataLoader reads this loader ahead of your loop, so its place is unknown.\n"
                "Loop over the loader itself, or save the state of a StatefulDataLoader around it."
            )
        if self._place_unknown:
            raise OptionError(
                "two loops over this loader overlap, so its place is unknown.\n"
                + _ONE_LOOP_AT_A_TIME
            )
        self._follow_link()
        state = self._start
        state = state.after(self._batching, self._delivered) if self._batching else state
        for loop in self._open_loops:
            loop.misreported |= state != loop.start.after(loop.batching, loop.delivered)
        return state.as_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on with exactly the unseen samples, even at another world size or batch size."""
        # An epoch that began before an append ends on the shards that it began with.
        schedule = self._latest.as_of(state.get("dataset") if isinstance(state, Mapping) else None)
        own = schedule.start(self._start.shuffle, self._start.seed)
        saved = parse_state(state, own, schedule.by_length)
        self._schedule = schedule if saved.legs else self._latest
        self._restore(saved if saved.legs else self._start_of(saved.epoch))
        if trainers.in_lightning_fit() and self._start.legs:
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
        return self._schedule.corpus.datasets[0].normalize(batch)

    def __iter__(self) -> Iterator[Any]:
        # A generator, so that the epoch can be set until the first batch, as Lightning does.
        rank, world_size = self._ranks.find()
        self._refuse_lossy_sharing()
        if trainers.is_spare_worker():
            return
        self._ranks.warn_if_tasks_repeat()
        self._read_ahead = trainers.in_accelerate()
        if trainers.in_worker():
            self._open_loops = []  # A fork has copied them.
        outer = next((loop for loop in self._open_loops if loop is self._turn), None)
        self._follow_link()
        # A caller that counts `len(loader)` steps never asks for the one that would end the loop.
        if self._all_delivered:
            self._begin(self._start.epoch + 1)
        self._move_to(self._start, batching := self._schedule.batching(self._start, world_size))
        earlier, first_step = self._start.split_at(batching)
        order = self._schedule.order(self._start, earlier, batching)
        loop = _Loop(self._schedule, self._start, batching, order.steps - first_step)
        self._turn = self._newest_loop = loop
        self._link.announce(self._start)
        self._link.report(self._start.epoch + (first_step == order.steps))
        if order.repeats:
            warnings.warn(
                f"{order.samples:,} samples cannot give {world_size} ranks the same "
                f"number of batches, so this epoch repeats {order.repeats}. "
                "Pass drop_last=True to drop samples instead.",
                stacklevel=2,
            )
        corpus, chunks = self._schedule.corpus, order.chunks(rank, first_step)
        batches = self._delivery.batches(corpus, chunks, batching, self._start.key)
        try:
            with closing_by_exit(batches):
                for batch in batches:
                    loop.delivered += 1
                    if self._follow_loop(loop) and self._all_delivered:
                        self._link.report(self._start.epoch + 1)
                    yield batch
            if loop.delivered < loop.steps:
                raise OptionError("this loop was closed.")
            if self._follow_loop(loop):
                self._begin(self._start.epoch + 1)
                self._link.announce(self._start)
                self._doubt_place(loop)
        finally:
            self._open_loops = [each for each in self._open_loops if each is not loop]
            if loop is self._turn:
                if loop.delivered <= 1 and outer in self._open_loops:  # It was only a peek.
                    self._take_place(outer)
                else:
                    self._doubt_place(loop)

    def _follow_loop(self, loop: _Loop) -> bool:
        """Take the place of a loop that has gone on, unless it was left behind for good."""
        if loop.misreported:
            raise OptionError(
                "state_dict() was called after another loop over this loader had begun inside this "
                f"one, and gave that loop's place. Do not resume from it.\n{_ONE_LOOP_AT_A_TIME}"
            )
        if loop in self._open_loops:
            del self._open_loops[self._open_loops.index(loop) + 1 :]
        elif loop is self._turn:
            self._open_loops.append(loop)
        else:
            self._place_unknown |= loop is not self._newest_loop
            return False
        if loop is not self._turn:
            self._link.announce(loop.start)
        self._take_place(loop)
        return True

    def _take_place(self, loop: _Loop) -> None:
        self._schedule, self._start, self._batching = loop.schedule, loop.start, loop.batching
        self._delivered, self._all_delivered = loop.delivered, loop.delivered == loop.steps
        self._turn, self._place_unknown = loop, False

    def _doubt_place(self, ended: _Loop) -> None:
        """A loop that waits may be around this one, or abandoned. With one batch, it is a peek."""
        for loop in self._open_loops:
            self._place_unknown |= loop is not ended and loop.delivered > 1

    def _refuse_lossy_sharing(self) -> None:
        uneven = self._schedule.by_length or self._delivery.skips
        trainers.refuse_lossy_sharing(self.world_size, uneven, self._link.sharing)

    def _steps_left(self) -> int:
        batching = self._schedule.batching(self._start, self.world_size)
        earlier, taken = self._start.split_at(batching)
        return self._schedule.order(self._start, earlier, batching).steps - taken

    def _restore(self, state: LoaderState) -> None:
        self._move_to(state)
        self._open_loops = []
        self._read_ahead = False
        self._link.announce(state, restored=True)
        if trainers.in_worker():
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

    def _start_of(self, epoch: int) -> LoaderState:
        return self._schedule.start(self._start.shuffle, self._start.seed).start_of(epoch)

    def _move_to(self, state: LoaderState, batching: Batching | None = None) -> None:
        self._start: LoaderState = state
        self._batching = batching
        self._delivered = 0
        self._all_delivered = False
        self._place_unknown = False
        self._turn = object()  # The place is no loop's until one takes it.


def _optional(name: str, value: int | None) -> int | None:
    return None if value is None else whole_number(name, value, 1)


class Schedule:
    def __init__(
        self,
        corpus: Corpus,
        batch_size: int | None,
        drop_last: bool,
        max_length: int | None,
        samples_per_epoch: int | None,
    ) -> None:
        self.corpus = corpus
        self.by_length = max_length is not None
        self._batch_size, self._drop_last, self._max_length = batch_size, drop_last, max_length
        self._samples_per_epoch = samples_per_epoch
        self._lengths = corpus.lengths() if self.by_length else None
        self._counted: tuple[object, int] = (None, 0)

    def as_of(self, fingerprint: object) -> Schedule:
        """The schedule with which an epoch began, if the datasets have been appended to since."""
        if not isinstance(fingerprint, str) or fingerprint == self.corpus.fingerprint:
            return self
        arguments = (self._batch_size, self._drop_last, self._max_length, self._samples_per_epoch)
        return Schedule(self.corpus.as_of(fingerprint), *arguments)

    def start(self, shuffle: Shuffling, seed: int) -> LoaderState:
        samples = self.corpus.epoch_length(self._samples_per_epoch)
        return LoaderState(
            self.corpus.fingerprint, self.corpus.description, shuffle, seed, samples, epoch=0
        )

    def batching(self, state: LoaderState, world_size: int) -> Batching:
        batch_size = self._batch_size or state.samples_per_epoch
        return Batching(world_size, batch_size, self._drop_last, self._max_length)

    def steps(self, state: LoaderState, world_size: int) -> int:
        """Of the whole of the state's epoch."""
        batching = self.batching(state, world_size)
        if not self.by_length:
            return Shares(state.samples_per_epoch, batching).steps
        asked = batching, None if self.corpus.is_whole(state) else state.epoch
        if self._counted[0] != asked:
            self._counted = asked, self.order(state, (), batching).steps
        return self._counted[1]

    def order(
        self, state: LoaderState, earlier: Sequence[Leg], batching: Batching
    ) -> BatchesByCount | BatchesByLength:
        samples, arrange = state.samples_per_epoch, functools.partial(self.corpus.sequence, state)
        if self._lengths is None:
            return BatchesByCount(samples, earlier, batching, arrange)
        drawn = None
        if not self.corpus.is_whole(state):
            drawn = arrange(share_starts(samples, 1)).samples_at(np.arange(samples))
        key = state.key if state.shuffle else None
        return BatchesByLength(self._lengths, earlier, batching, key, drawn)
