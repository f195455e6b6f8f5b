"""`on_error="skip"`: batches without their damaged samples, and as many batches as before."""

from collections import deque
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from shardprep.errors import DamagedDataError
from shardprep.format.shard_index import ShardIndex
from shardprep.interface.hashing import derive_key
from shardprep.read.fetch import ShardReader
from shardprep.read.order import Stretch
from shardprep.read.permutation import Positions
from shardprep.read.view import View

_MOST_TRIES = 32


class Salvage:
    """Threads add to `faults` and `losses`, and the loop's own thread takes from them."""

    def __init__(self, view: View, keep_full: bool) -> None:
        self._view = view
        self._keep_full = keep_full
        self._named: set[int] = set()
        self.faults: deque[DamagedDataError] = deque()
        """The first of each shard."""
        self.losses: deque[int] = deque()

    def mend(
        self, stretch: Stretch, index_of: Callable[[int], ShardIndex], reader: ShardReader | None
    ) -> Stretch:
        """Without a reader, only the indexes are checked.

        A batch that would be empty, or that must be full, borrows samples from elsewhere.
        """
        samples, starts = stretch.samples.copy(), np.array(stretch.bounds[:-1])
        kept = self._sound(samples, index_of, reader)
        self.losses.append(int((~kept).sum()))
        emptied = starts[~np.logical_or.reduceat(kept, starts)]
        gaps = np.flatnonzero(~kept) if self._keep_full else emptied
        kept[gaps] = True
        for attempt in range(_MOST_TRIES):
            # One shift for all, so that neighbours borrow neighbours and few records are read.
            shift = derive_key("borrow", attempt) >> 1
            samples[gaps] = self._view.shifted(stretch.samples[gaps], shift)
            gaps = gaps[~self._sound(samples[gaps], index_of, reader)]
            if not len(gaps):
                before = np.concatenate([[0], np.cumsum(kept)])
                return Stretch(samples[kept], before[stretch.bounds].tolist())
        label = self._view.source_of(samples.item(gaps[0])).catalog.folder.label()
        raise DamagedDataError(f"too much of {label} is damaged to go on.\nRun prep verify on it.")

    def _sound(
        self, samples: Positions, index_of: Callable[[int], ShardIndex], reader: ShardReader | None
    ) -> NDArray[np.bool_]:
        shards, within = self._view.catalog.locate(self._view.positions(samples))
        sound = np.ones(len(samples), bool)
        for shard in np.unique(shards).tolist():
            rows = np.flatnonzero(shards == shard)
            try:
                index = index_of(shard)
            except DamagedDataError as error:
                self._note(shard, error)
                sound[rows] = False
                continue
            if reader:
                records = index.records_of(within[rows])
                _, firsts, of_row = np.unique(records, return_index=True, return_inverse=True)
                tried = within[rows[firsts]].tolist()
                reads = [self._reads(reader, shard, index, sample) for sample in tried]
                sound[rows] = np.array(reads)[of_row]
        if not sound.all():
            for dataset in self._view.datasets:
                dataset.catalog.refuse_if_replaced()
        return sound

    def _reads(self, reader: ShardReader, shard: int, index: ShardIndex, sample: int) -> bool:
        places = [index.place(name, index.record_of(sample)[0]) for name in index.members]
        requests = (
            (shard, place.offset, place.checksum, place.packed, np.empty(place.size, np.uint8).data)
            for place in places
        )
        try:
            reader.read(requests, lambda _: index.id_of(sample))
        except DamagedDataError as error:
            self._note(shard, error)
            return False
        return True

    def _note(self, shard: int, error: DamagedDataError) -> None:
        if shard not in self._named:
            self._named.add(shard)
            self.faults.append(DamagedDataError(str(error)))  # Its traceback would keep a batch.
