"""From the samples that the order names to batches, on background threads."""

import functools
import itertools
import operator
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

import numpy as np

from shardprep.errors import DamagedDataError
from shardprep.format.shard_index import ShardIndex
from shardprep.interface import EPOCH_KEY, Collator
from shardprep.interface.collator import InconsistentError
from shardprep.read.blocks import load_blocks
from shardprep.read.downloads import Downloads
from shardprep.read.fetch import OpenShards, ShardReader
from shardprep.read.located import Located
from shardprep.read.order import Stretch
from shardprep.read.permutation import Positions
from shardprep.read.pieces import Holders, Piece, cut_pieces, reader_of
from shardprep.read.prefetch import Crew
from shardprep.read.salvage import Salvage
from shardprep.read.selection import Selection
from shardprep.read.view import View

# A smaller batch is gathered from its blocks by the caller's thread. That takes microseconds, and
# on another thread it would cost as much again in passing the GIL back and forth.
_SMALLEST_HANDED_OVER = 100_000

Task = Callable[[], Any]
_joined = itertools.chain.from_iterable


class _Planned(NamedTuple):
    stretch: Stretch
    located: Located
    pieces: list[Piece]
    piece_of_row: Positions


class Assembly:
    """One loop's work. `finish` is the last thing that a background thread does to a batch."""

    def __init__(
        self,
        view: View,
        collator: Collator,
        *,
        with_ids: bool,
        epoch_key: int,
        salvage: Salvage | None,
        finish: Callable[[Any], Any] | None,
    ) -> None:
        self._view, self._dataset = view, view.datasets[0]
        self._collator = collator
        self._with_ids = with_ids
        self._epoch_key = epoch_key
        self._salvage = salvage
        self._finish = finish
        self._shards = OpenShards(view.catalog, self._dataset.max_open_files)
        self._last_blocks: Holders = {}

    def batches(
        self, stretches: Iterator[Stretch], threads: int, batch_size: int
    ) -> Generator[Any, None, None]:
        """The batches in order. Closing this ends its threads and closes its files."""
        with ExitStack() as stack:
            stage = functools.partial(_stage, stack)
            for dataset in self._view.datasets:
                stack.enter_context(dataset.catalog.noticing_replacement())
            stack.callback(self._shards.close)
            downloads = Downloads() if self._view.catalog.remote else None
            plan = functools.partial(self._plan, downloads)
            tasks: Iterator[Task]
            batches: Iterator[Any]
            if not self._dataset.recipe.blocks:
                needs = _joined(map(self._record_tasks, stage(plan, stretches)))
                tasks = downloads.ahead_of(needs) if downloads else (task for task, _ in needs)
            elif downloads:
                planned = _started(stage(plan, stretches), downloads)
                tasks = _joined(stage(self._block_tasks, planned))
            else:  # In one stage, or the first batch would wait for the second window's plan.
                tasks = _joined(stage(lambda each: self._block_tasks(plan(each)), stretches))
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

    def _plan(self, downloads: Downloads | None, stretch: Stretch) -> _Planned:
        if downloads:
            shards, _ = self._view.catalog.locate(self._view.positions(stretch.samples))
            downloads.load_indexes(self._index, np.unique(shards).tolist())
        try:
            located = self._locate(stretch)
        except DamagedDataError as error:
            stretch = self._mend(error, stretch, None)
            located = self._locate(stretch)
        if not downloads:
            return _Planned(stretch, located, [], located.within[:0])
        holders, pieces, piece_of_row = cut_pieces(located, self._last_blocks)
        if self._dataset.recipe.blocks:
            self._last_blocks = holders  # A stretch's last batch reaches into the next window.
        return _Planned(stretch, located, pieces, piece_of_row)

    def _block_tasks(self, planned: _Planned) -> Iterator[Task]:
        stretch, located, pieces, _ = planned
        reader = reader_of(pieces, self._shards)
        try:
            gather, slots, keys = self._gatherer(reader, located)
        except DamagedDataError as error:
            stretch = self._mend(error, stretch, reader)
            located = self._locate(stretch)
            gather, slots, keys = self._gatherer(reader, located)

        def batch_at(start: int, stop: int) -> Any:
            try:
                batch = gather(slots[start:stop])
            except InconsistentError as error:
                raise located.blame(start, error) from error
            rows = None if keys is None else keys[slots[start:stop]].argsort(kind="stable")
            return self._deliver(batch, located, start, stop, rows)

        return (functools.partial(batch_at, *span) for span in itertools.pairwise(stretch.bounds))

    def _gatherer(
        self, reader: ShardReader, located: Located
    ) -> tuple[Callable[[Positions], Any], Positions, Positions | None]:
        try:
            blocks, slots = load_blocks(reader, located, self._dataset.block_memory)
            gather = self._collator.gatherer({**blocks, EPOCH_KEY: self._epoch_key})
            return gather, slots, self._collator.sort_keys(blocks) if self._with_ids else None
        except InconsistentError as error:
            raise located.blame(0, error) from error

    def _record_tasks(self, planned: _Planned) -> Iterator[tuple[Task, list[Piece]]]:
        """Only the tasks refer to pieces, so each is freed after the last batch that needs it."""
        stretch, located, pieces, piece_of_row = planned
        needs = []
        for start, stop in itertools.pairwise(stretch.bounds):
            numbers = dict.fromkeys(piece_of_row[start:stop].tolist())
            own = [pieces[number] for number in numbers if number >= 0]
            needs.append(
                (functools.partial(self._assemble, stretch, located, own, start, stop), own)
            )
        pieces.clear()
        needs.reverse()
        while needs:
            yield needs.pop()

    def _assemble(
        self, stretch: Stretch, located: Located, pieces: list[Piece], start: int, stop: int
    ) -> Any:
        reader = reader_of(pieces, self._shards)
        try:
            batch = self._collate(reader, located, start, stop)
        except DamagedDataError as error:
            alone = Stretch(stretch.samples[start:stop], [0, stop - start])
            mended = self._mend(error, alone, reader)
            located, (start, stop) = self._locate(mended), mended.bounds
            batch = self._collate(reader, located, start, stop)
        return self._deliver(batch, located, start, stop)

    def _collate(self, reader: ShardReader, located: Located, start: int, stop: int) -> Any:
        try:
            return self._collator.assemble(Selection(reader, located, start, stop))
        except InconsistentError as error:
            raise located.blame(start, error) from error

    def _deliver(
        self, batch: Any, located: Located, start: int, stop: int, rows: Positions | None = None
    ) -> Any:
        batch = self._finish(batch) if self._finish else batch
        if not self._with_ids:
            return batch
        ids = self._view.qualified(located.ids(start, stop), located.shards[start:stop])
        return ids if rows is None else [ids[row] for row in rows.tolist()], batch

    def _mend(self, error: Exception, stretch: Stretch, reader: ShardReader | None) -> Stretch:
        if self._salvage is None:
            raise error
        return self._salvage.mend(stretch, self._index, reader)

    def _locate(self, stretch: Stretch) -> Located:
        return Located(self._view.catalog, self._view.positions(stretch.samples), self._index)

    def _index(self, shard: int) -> ShardIndex:
        index = self._view.catalog.index(shard)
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


def _started(planned: Iterator[_Planned], downloads: Downloads) -> Iterator[_Planned]:
    for each in planned:
        downloads.start(each.pieces)
        yield each
