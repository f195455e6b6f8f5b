"""What a loader does to batches on their way to the loop: skipping damage, and moving them."""

from __future__ import annotations

import functools
import itertools
import operator
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from shardprep.errors import DamagedDataError, OptionError
from shardprep.format.shard_index import ShardIndex
from shardprep.interface import EPOCH_KEY, Collator
from shardprep.interface.collator import InconsistentError
from shardprep.interface.hashing import derive_key
from shardprep.read.batching import Batching, Chunk
from shardprep.read.catalog import LocatedSamples
from shardprep.read.downloads import (
    Downloader,
    RangeRequest,
    RequestsByRecord,
    plan_requests,
    reader_of,
)
from shardprep.read.fetch import OpenShards, ShardReader, StoredBatch, load_blocks
from shardprep.read.mix import Corpus
from shardprep.read.order import Positions
from shardprep.read.prefetch import Crew

Batches = Generator[Any, None, None]


@dataclass
class Delivery:
    threads: int
    with_ids: bool
    device: torch.device | None
    skips: bool
    skipped: int = 0

    def batches(
        self, corpus: Corpus, chunks: Iterator[Chunk], batching: Batching, epoch_key: int
    ) -> Batches:
        collator, transfer = corpus.datasets[0].collate, None
        if self.device:
            raw = corpus.datasets[0].raw_collator()
            collator, transfer = raw or collator, DeviceTransfer(self.device, raw and raw.normalize)
        keep_full = batching.drop_last and not batching.max_length
        salvage = DamageSkipper(corpus, keep_full) if self.skips else None
        assembly = BatchPipeline(
            corpus,
            collator,
            with_ids=self.with_ids,
            epoch_key=epoch_key,
            salvage=salvage,
            finish=transfer and transfer.pin,
        )
        batches = assembly.batches(chunks, self.threads, batching.batch_size)
        return self._finished(batches, salvage, transfer) if salvage or transfer else batches

    def _finished(
        self, batches: Batches, salvage: DamageSkipper | None, transfer: DeviceTransfer | None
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


# A smaller batch is gathered from its blocks by the caller's thread. That takes microseconds, and
# on another thread it would cost as much again in passing the GIL back and forth.
_SMALLEST_HANDED_OVER = 100_000

BatchTask = Callable[[], Any]
_joined = itertools.chain.from_iterable


class _Planned(NamedTuple):
    chunk: Chunk
    located: LocatedSamples
    pieces: list[RangeRequest]
    piece_of_row: Positions


class BatchPipeline:
    """One loop's work. `finish` is the last thing that a background thread does to a batch."""

    def __init__(
        self,
        corpus: Corpus,
        collator: Collator,
        *,
        with_ids: bool,
        epoch_key: int,
        salvage: DamageSkipper | None,
        finish: Callable[[Any], Any] | None,
    ) -> None:
        self._corpus, self._dataset = corpus, corpus.datasets[0]
        self._collator = collator
        self._with_ids = with_ids
        self._epoch_key = epoch_key
        self._salvage = salvage
        self._finish = finish
        self._shards = OpenShards(corpus.catalog, self._dataset.max_open_files)
        self._last_blocks: RequestsByRecord = {}

    def batches(
        self, chunks: Iterator[Chunk], threads: int, batch_size: int
    ) -> Generator[Any, None, None]:
        """The batches in order. Closing this ends its threads and closes its files."""
        with ExitStack() as stack:
            stage = functools.partial(_stage, stack)
            for dataset in self._corpus.datasets:
                stack.enter_context(dataset.catalog.noticing_replacement())
            stack.callback(self._shards.close)
            downloads = Downloader() if self._corpus.catalog.remote else None
            plan = functools.partial(self._plan, downloads)
            tasks: Iterator[BatchTask]
            batches: Iterator[Any]
            if not self._dataset.recipe.blocks:
                needs = _joined(map(self._record_tasks, stage(plan, chunks)))
                tasks = downloads.ahead_of(needs) if downloads else (task for task, _ in needs)
            elif downloads:
                planned = _started(stage(plan, chunks), downloads)
                tasks = _joined(stage(self._block_tasks, planned))
            else:  # In one stage, or the first batch would wait for the second window's plan.
                tasks = _joined(stage(lambda each: self._block_tasks(plan(each)), chunks))
            manifest = self._dataset.manifest
            tiny = batch_size * manifest.bytes < _SMALLEST_HANDED_OVER * manifest.samples
            if tiny and self._dataset.recipe.blocks:
                batches = map(operator.call, tasks)
            else:
                batches = stage(operator.call, tasks, threads, ahead=threads + 1)
            if downloads:
                # Stopped first, as the other stages may be waiting for downloads. Started last, so
                # that glibc gives those stages the same arenas in every epoch, and memory is level.
                downloads.open()
                stack.callback(downloads.close)
            for batch in batches:  # noqa: UP028 - `yield from` would close the stages first.
                yield batch

    def _plan(self, downloads: Downloader | None, chunk: Chunk) -> _Planned:
        if downloads:
            shards, _ = self._corpus.catalog.locate(self._corpus.positions(chunk.samples))
            downloads.load_indexes(self._index, np.unique(shards).tolist())
        try:
            located = self._locate(chunk)
        except DamagedDataError as error:
            chunk = self._mend(error, chunk, None)
            located = self._locate(chunk)
        if not downloads:
            return _Planned(chunk, located, [], located.within[:0])
        holders, pieces, piece_of_row = plan_requests(located, self._last_blocks)
        if self._dataset.recipe.blocks:
            self._last_blocks = holders  # A chunk's last batch reaches into the next window.
        return _Planned(chunk, located, pieces, piece_of_row)

    def _block_tasks(self, planned: _Planned) -> Iterator[BatchTask]:
        chunk, located, pieces, _ = planned
        reader = reader_of(pieces, self._shards)
        try:
            gather, slots, keys = self._gatherer(reader, located)
        except DamagedDataError as error:
            chunk = self._mend(error, chunk, reader)
            located = self._locate(chunk)
            gather, slots, keys = self._gatherer(reader, located)

        def batch_at(start: int, stop: int) -> Any:
            try:
                batch = gather(slots[start:stop])
            except InconsistentError as error:
                raise located.blame(start, error) from error
            rows = None if keys is None else keys[slots[start:stop]].argsort(kind="stable")
            return self._deliver(batch, located, start, stop, rows)

        return (functools.partial(batch_at, *span) for span in itertools.pairwise(chunk.bounds))

    def _gatherer(
        self, reader: ShardReader, located: LocatedSamples
    ) -> tuple[Callable[[Positions], Any], Positions, Positions | None]:
        try:
            blocks, slots = load_blocks(reader, located, self._dataset.block_memory)
            gather = self._collator.gatherer({**blocks, EPOCH_KEY: self._epoch_key})
            return gather, slots, self._collator.sort_keys(blocks) if self._with_ids else None
        except InconsistentError as error:
            raise located.blame(0, error) from error

    def _record_tasks(self, planned: _Planned) -> Iterator[tuple[BatchTask, list[RangeRequest]]]:
        """Only the tasks refer to pieces, so each is freed after the last batch that needs it."""
        chunk, located, pieces, piece_of_row = planned
        needs = []
        for start, stop in itertools.pairwise(chunk.bounds):
            numbers = dict.fromkeys(piece_of_row[start:stop].tolist())
            own = [pieces[number] for number in numbers if number >= 0]
            needs.append((functools.partial(self._assemble, chunk, located, own, start, stop), own))
        pieces.clear()
        needs.reverse()
        while needs:
            yield needs.pop()

    def _assemble(
        self,
        chunk: Chunk,
        located: LocatedSamples,
        pieces: list[RangeRequest],
        start: int,
        stop: int,
    ) -> Any:
        reader = reader_of(pieces, self._shards)
        try:
            batch = self._collate(reader, located, start, stop)
        except DamagedDataError as error:
            alone = Chunk(chunk.samples[start:stop], [0, stop - start])
            mended = self._mend(error, alone, reader)
            located, (start, stop) = self._locate(mended), mended.bounds
            batch = self._collate(reader, located, start, stop)
        return self._deliver(batch, located, start, stop)

    def _collate(self, reader: ShardReader, located: LocatedSamples, start: int, stop: int) -> Any:
        try:
            return self._collator.assemble(StoredBatch(reader, located, start, stop))
        except InconsistentError as error:
            raise located.blame(start, error) from error

    def _deliver(
        self,
        batch: Any,
        located: LocatedSamples,
        start: int,
        stop: int,
        rows: Positions | None = None,
    ) -> Any:
        batch = self._finish(batch) if self._finish else batch
        if not self._with_ids:
            return batch
        ids = self._corpus.qualified(located.ids(start, stop), located.shards[start:stop])
        return ids if rows is None else [ids[row] for row in rows.tolist()], batch

    def _mend(self, error: Exception, chunk: Chunk, reader: ShardReader | None) -> Chunk:
        if self._salvage is None:
            raise error
        return self._salvage.mend(chunk, self._index, reader)

    def _locate(self, chunk: Chunk) -> LocatedSamples:
        return LocatedSamples(
            self._corpus.catalog, self._corpus.positions(chunk.samples), self._index
        )

    def _index(self, shard: int) -> ShardIndex:
        index = self._corpus.catalog.index(shard)
        if self._with_ids:
            index.load_ids()
        return index


def _stage(
    stack: ExitStack, work: Any, items: Iterator[Any], threads: int = 1, ahead: int = 1
) -> Iterator[Any]:
    """Like `prefetched`, but its threads start now and last as long as the stack."""
    crew = Crew(work, threads)
    stack.callback(crew.stop)
    return stack.enter_context(closing(crew.results(items, ahead)))


def _started(planned: Iterator[_Planned], downloads: Downloader) -> Iterator[_Planned]:
    for each in planned:
        downloads.start(each.pieces)
        yield each


_MOST_TRIES = 32


class DamageSkipper:
    """Threads add to `faults` and `losses`, and the loop's own thread takes from them."""

    def __init__(self, corpus: Corpus, keep_full: bool) -> None:
        self._corpus = corpus
        self._keep_full = keep_full
        self._named: set[int] = set()
        self.faults: deque[DamagedDataError] = deque()
        """The first of each shard."""
        self.losses: deque[int] = deque()

    def mend(
        self, chunk: Chunk, index_of: Callable[[int], ShardIndex], reader: ShardReader | None
    ) -> Chunk:
        """Without a reader, only the indexes are checked.

        A batch that would be empty, or that must be full, borrows samples from elsewhere.
        """
        samples, starts = chunk.samples.copy(), np.array(chunk.bounds[:-1])
        kept = self._sound(samples, index_of, reader)
        self.losses.append(int((~kept).sum()))
        emptied = starts[~np.logical_or.reduceat(kept, starts)]
        gaps = np.flatnonzero(~kept) if self._keep_full else emptied
        kept[gaps] = True
        for attempt in range(_MOST_TRIES):
            # One shift for all, so that neighbours borrow neighbours and few records are read.
            shift = derive_key("borrow", attempt) >> 1
            samples[gaps] = self._corpus.shifted(chunk.samples[gaps], shift)
            gaps = gaps[~self._sound(samples[gaps], index_of, reader)]
            if not len(gaps):
                before = np.concatenate([[0], np.cumsum(kept)])
                return Chunk(samples[kept], before[chunk.bounds].tolist())
        label = self._corpus.source_of(samples.item(gaps[0])).catalog.folder.label()
        raise DamagedDataError(f"too much of {label} is damaged to go on.\nRun prep verify on it.")

    def _sound(
        self, samples: Positions, index_of: Callable[[int], ShardIndex], reader: ShardReader | None
    ) -> NDArray[np.bool_]:
        shards, within = self._corpus.catalog.locate(self._corpus.positions(samples))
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
            for dataset in self._corpus.datasets:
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


Device = str | int | torch.device


def find_device(device: Device | None) -> torch.device | None:
    """None for the CPU, where batches are made in any case."""
    try:
        found = None if device is None else torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise OptionError(f"device must be one of torch's, such as 'cuda': {error}") from error
    if found is not None and found.type == "cuda" and not torch.cuda.is_available():
        raise OptionError(f"device={device!r} needs a GPU, and torch finds none.")
    return None if found is None or found.type == "cpu" else found


class DeviceTransfer:
    """Make it on the loop's thread, whose current GPU is the one that `cuda` means."""

    def __init__(self, device: torch.device, normalize: Callable[[Any], Any] | None) -> None:
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", torch.cuda.current_device())
        self._device = device
        self._normalize = normalize
        self._pins = device.type == "cuda"

    def pin(self, batch: Any) -> Any:
        if not self._pins:
            return batch
        with torch.cuda.device(self._device):  # Or every rank would also start up the first GPU.
            return map_tensors(torch.Tensor.pin_memory, batch)

    def __call__(self, batch: Any) -> Any:
        # Only pinned memory, which torch keeps until the copy is done, may be copied lazily.
        batch = map_tensors(lambda tensor: tensor.to(self._device, non_blocking=self._pins), batch)
        return self._normalize(batch) if self._normalize else batch


def map_tensors(change: Callable[[torch.Tensor], torch.Tensor], batch: Any) -> Any:
    if isinstance(batch, torch.Tensor):
        return change(batch)
    if isinstance(batch, dict):
        return {name: map_tensors(change, value) for name, value in batch.items()}
    if isinstance(batch, list | tuple):
        items = [map_tensors(change, item) for item in batch]
        return getattr(batch, "_make", type(batch))(items)
    return batch
