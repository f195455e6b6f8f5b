"""Which shards of a plan are done. A shard is done once its index is there."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from shardprep.errors import DatasetError
from shardprep.format.layout import INDEX_FOLDER, shard_name, shard_number
from shardprep.format.shard_index import ShardIndex, ShardRow
from shardprep.interface import Rejection
from shardprep.storage import Folder
from shardprep.storage.threads import map_requests
from shardprep.write import repairs
from shardprep.write.plan import Plan


class Entry(NamedTuple):
    row: ShardRow
    counts: dict[str, int]


def read_entry(folder: Folder, number: int, job: str) -> Entry | None:
    """What a shard's index says, if it is sound and this job's."""
    try:
        index = ShardIndex(folder, number)
        index.check()
    except DatasetError:
        return None
    if (index.job, index.number) != (job, number):
        return None
    return Entry(ShardRow(index.totals, index.checksum, index.lines), index.counts)


def rejections_of(
    folder: Folder, rows: Iterable[tuple[int, ShardRow]], lines: int
) -> Iterator[Rejection]:
    """Those of consecutive shards, which have `lines` before them in their source."""
    wanted = []
    for number, row in rows:
        if row.totals.rejected:
            wanted.append((number, lines))
        lines += row.lines

    def read(shard: tuple[int, int]) -> list[Rejection]:
        return [each.after(shard[1]) for each in ShardIndex(folder, shard[0]).rejections()]

    return itertools.chain.from_iterable(map_requests(folder, read, wanted))


class Ledger:
    """For the shards in `numbers`, which is all of the plan's or one part."""

    def __init__(self, folder: Folder, plan: Plan, numbers: range) -> None:
        self._folder = folder
        self._plan = plan
        self.numbers = numbers
        self.is_part = numbers != plan.shards
        self.shards: dict[int, Entry] = {}
        self.inputs = self.rejected = 0
        sizes, job = folder.sizes(), plan.terms.job
        indexed = self._own(folder.names(INDEX_FOLDER))
        self.damaged = {number for number in repairs.marked(folder) if number in numbers}
        self.begun = {*indexed, *self._own(sizes)}
        """The shards of which there was some file."""
        indexed = [number for number in indexed if number not in self.damaged]
        entries = map_requests(folder, lambda number: read_entry(folder, number, job), indexed)
        for number, entry in zip(indexed, entries, strict=True):
            if entry and sizes.get(shard_name(number), 0) == entry.row.totals.bytes:
                self.enter(number, entry)

    def _own(self, names: Iterable[str]) -> list[int]:
        numbers = map(shard_number, names)
        return [number for number in numbers if number is not None and number in self.numbers]

    def enter(self, number: int, entry: Entry) -> None:
        if number not in self.shards:
            self.shards[number] = entry
            self.inputs += len(self._plan.inputs_in(range(number, number + 1)))
            self.rejected += entry.row.totals.rejected

    def forget_rejections(self) -> None:
        """Count the shards that have rejections as unfinished."""
        for number in self.with_rejections():
            del self.shards[number]
            self.inputs -= len(self._plan.inputs_in(range(number, number + 1)))
        self.rejected = 0

    def unfinished(self) -> list[int]:
        return [number for number in self.numbers if number not in self.shards]

    def with_rejections(self) -> list[int]:
        return sorted(number for number, entry in self.shards.items() if entry.row.totals.rejected)

    def leading(self) -> dict[int, ShardRow]:
        """The shards before the first unfinished one, which no timing of workers can change."""
        numbers = itertools.takewhile(self.shards.__contains__, self.numbers)
        return {number: self.shards[number].row for number in numbers}

    def samples(self) -> int:
        return sum(entry.row.totals.samples for entry in self.shards.values())

    def counts(self) -> Counter[str]:
        total: Counter[str] = Counter()
        for entry in self.shards.values():
            total.update(entry.counts)
        return total

    def rejections(self) -> Iterator[Rejection]:
        """Those of the leading shards."""
        found = rejections_of(self._folder, self.leading().items(), 0)
        return map(self.placed, found)

    def placed(self, rejection: Rejection) -> Rejection:
        """With its line, which counts from this ledger's first, as the user can find it."""
        if rejection.line is None or self.numbers.start == self._plan.shards.start:
            return rejection.after(self._plan.terms.first_line)
        return Rejection(f"{rejection.place} of this part", rejection.reason)

    def rejections_in(self, number: int) -> list[Rejection]:
        return ShardIndex(self._folder, number).rejections()
