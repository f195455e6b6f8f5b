"""From a view and a loader's arguments to the order of any epoch."""

import functools
from collections.abc import Sequence

import numpy as np

from shardprep.read.length_order import LengthOrder
from shardprep.read.order import EpochOrder, Leg
from shardprep.read.shares import Batching, Shares, share_starts
from shardprep.read.state import Shuffling, State
from shardprep.read.view import View


class Schedule:
    def __init__(
        self,
        view: View,
        batch_size: int | None,
        drop_last: bool,
        max_length: int | None,
        samples_per_epoch: int | None,
    ) -> None:
        self.view = view
        self.by_length = max_length is not None
        self._batch_size, self._drop_last, self._max_length = batch_size, drop_last, max_length
        self._samples_per_epoch = samples_per_epoch
        self._lengths = view.lengths() if self.by_length else None
        self._counted: tuple[object, int] = (None, 0)

    def as_of(self, fingerprint: object) -> "Schedule":
        """The schedule with which an epoch began, if the datasets have been appended to since."""
        if not isinstance(fingerprint, str) or fingerprint == self.view.fingerprint:
            return self
        arguments = (self._batch_size, self._drop_last, self._max_length, self._samples_per_epoch)
        return Schedule(self.view.as_of(fingerprint), *arguments)

    def start(self, shuffle: Shuffling, seed: int) -> State:
        samples = self.view.epoch_length(self._samples_per_epoch)
        return State(self.view.fingerprint, self.view.description, shuffle, seed, samples, epoch=0)

    def batching(self, state: State, world_size: int) -> Batching:
        batch_size = self._batch_size or state.samples_per_epoch
        return Batching(world_size, batch_size, self._drop_last, self._max_length)

    def steps(self, state: State, world_size: int) -> int:
        """Of the whole of the state's epoch."""
        batching = self.batching(state, world_size)
        if not self.by_length:
            return Shares(state.samples_per_epoch, batching).steps
        asked = batching, None if self.view.is_whole(state) else state.epoch
        if self._counted[0] != asked:
            self._counted = asked, self.order(state, (), batching).steps
        return self._counted[1]

    def order(
        self, state: State, earlier: Sequence[Leg], batching: Batching
    ) -> EpochOrder | LengthOrder:
        samples, arrange = state.samples_per_epoch, functools.partial(self.view.sequence, state)
        if self._lengths is None:
            return EpochOrder(samples, earlier, batching, arrange)
        drawn = None
        if not self.view.is_whole(state):
            drawn = arrange(share_starts(samples, 1)).samples_at(np.arange(samples))
        key = state.key if state.shuffle else None
        return LengthOrder(self._lengths, earlier, batching, key, drawn)
