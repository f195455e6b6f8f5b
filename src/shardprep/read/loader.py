"""Batches for one rank, prefetched, with a place that can be saved and restored."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

from shardprep.errors import OptionError
from shardprep.interface.hashing import derive_key
from shardprep.interface.options import one_of, whole_number
from shardprep.read.assembly import assemble
from shardprep.read.dataset import Dataset
from shardprep.read.length_order import LengthOrder
from shardprep.read.order import EpochOrder, Leg
from shardprep.read.ranks import find_rank
from shardprep.read.shares import Batching
from shardprep.read.shuffle import run_length
from shardprep.read.state import State, parse_state

_BATCH_SIZE = 64


class Loader:
    """In an epoch the ranks together get every sample once, each in `len(loader)` steps.

    After an epoch's last batch, the next loop is the next epoch. After leaving early, it starts
    where this one did.
    """

    batch_sampler = None  # Lightning asks whatever has a `sampler` for this too.
    _all_delivered: bool
    _turn: object

    def __init__(
        self,
        dataset: Dataset,
        *,
        batch_size: int | None,
        shuffle: bool,
        seed: int,
        drop_last: bool,
        rank: int | None,
        world_size: int | None,
        num_workers: int,
        with_ids: bool,
        max_batch_length: int | None,
        samples_per_epoch: int | None,
    ) -> None:
        one_of("shuffle", shuffle, [False, True])
        self.dataset = dataset
        self._limit = None
        if samples_per_epoch is not None:
            if max_batch_length is not None:
                raise OptionError("samples_per_epoch takes a batch_size, not max_batch_length.")
            self._limit = min(len(dataset), whole_number("samples_per_epoch", samples_per_epoch, 1))
        self._lengths = None
        if max_batch_length is None:
            batch_size = _BATCH_SIZE if batch_size is None else batch_size
        else:
            max_batch_length = whole_number("max_batch_length", max_batch_length, 1)
            self._lengths = dataset.catalog.lengths()
        self.batch_size = None if batch_size is None else whole_number("batch_size", batch_size, 1)
        if self.batch_size:
            dataset.collate.check_batch_size(self.batch_size)
        self.rank, self.world_size = find_rank(rank, world_size)
        limit = self.batch_size or len(dataset)
        self._batching = Batching(self.world_size, limit, bool(drop_last), max_batch_length)
        self._steps = self._order((), None).steps
        self._threads = max(1, whole_number("num_workers", num_workers, 0))
        self._with_ids = with_ids
        seed = whole_number("seed", seed, -(2**63))
        start = State(
            dataset.manifest.fingerprint, bool(shuffle), seed, self._limit or len(dataset), epoch=0
        )
        self._move_to(start)
        if not len(self):
            warnings.warn(
                f"drop_last=True leaves no batch: {start.samples_per_epoch:,} samples do not fill "
                f"one on each of {self.world_size} ranks.",
                stacklevel=3,
            )

    def __len__(self) -> int:
        """The steps of a whole epoch, which are the same on every rank."""
        return self._steps

    @property
    def epoch(self) -> int:
        return self._start.epoch

    @property
    def sampler(self) -> "Loader":
        """Where trainers such as Lightning's look for `set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Choose the next loop's epoch. A restored place is kept if it lies in that epoch."""
        if whole_number("epoch", epoch, 0) != self.epoch or self._all_delivered:
            self._move_to(self._start.start_of(int(epoch)))

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch delivered. It is small, JSON, and alike on all ranks."""
        return self._start.after(self._batching, self._delivered).as_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on with exactly the unseen samples, even at another world size or batch size."""
        self._move_to(parse_state(state, self._start, self._lengths is not None))

    def skip_to_batch(self, batch_idx: int, intended_batch_size: int) -> None:
        """Start the next loop `batch_idx * intended_batch_size` samples into this epoch.

        Those are counted over all ranks, so give the global batch size.
        """
        if self._lengths is not None:
            raise OptionError("batches by length have no one size; resume with load_state_dict.")
        skipped = whole_number("batch_idx", batch_idx, 0)
        skipped *= whole_number("intended_batch_size", intended_batch_size, 0)
        start = self._start.start_of(self.epoch)
        self._move_to(start.skipping(skipped, self._batching))

    def normalize(self, batch: Any) -> Any:
        """Normalise a batch that was read with `normalize=False`, on the device where it lies."""
        return self.dataset.normalize(batch)

    def __iter__(self) -> Iterator[Any]:
        # A generator, so that the epoch can be set until the first batch, as Lightning does.
        # A caller that counts `len(loader)` steps never asks for the one that would end the loop.
        self._move_to(self._start.start_of(self.epoch + 1) if self._all_delivered else self._start)
        earlier, first_step = self._start.split_at(self._batching)
        turn, key = self._turn, derive_key(self._start.seed, self.epoch)
        order = self._order(earlier, key if self._start.shuffle else None)
        if order.repeats:
            warnings.warn(
                f"{order.samples:,} samples cannot give {self.world_size} ranks the same "
                f"number of batches, so this epoch repeats {order.repeats}. "
                "Pass drop_last=True to drop samples instead.",
                stacklevel=2,
            )
        stretches = order.stretches(self.rank, first_step)
        with closing(
            assemble(
                self.dataset,
                stretches,
                self._threads,
                self._batching.batch_size,
                self._with_ids,
                key,
            )
        ) as batches:
            for batch in batches:
                if turn is self._turn:
                    self._delivered += 1
                    self._all_delivered = first_step + self._delivered == order.steps
                yield batch
        if turn is self._turn:
            self._move_to(self._start.start_of(self.epoch + 1))

    def _move_to(self, state: State) -> None:
        self._start: State = state
        self._delivered = 0
        self._all_delivered = False
        self._turn = object()  # A loop that began earlier no longer moves the state.

    def _order(self, earlier: Sequence[Leg], key: int | None) -> EpochOrder | LengthOrder:
        if self._lengths is not None:
            return LengthOrder(self._lengths, earlier, self._batching, key)
        manifest = self.dataset.manifest
        run = run_length(manifest.samples, manifest.records, manifest.bytes)
        return EpochOrder(manifest.samples, earlier, self._batching, key, run, self._limit)
