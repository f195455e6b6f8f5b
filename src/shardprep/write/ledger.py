"""Which shards of a plan are done. A shard's index is the record that it is."""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from shardprep.errors import DatasetError
from shardprep.format.layout import INDEX_FOLDER, shard_name, shard_number
from shardprep.format.shard_index import ShardIndex, ShardTotals
from shardprep.interface import Rejection
from shardprep.storage import Folder
from shardprep.write.plan import Plan


class Entry(NamedTuple):
    totals: ShardTotals
    index_checksum: int
    lines: int
    counts: dict[str, int]


class Ledger:
    def __init__(self, folder: Folder, plan: Plan) -> None:
        self._folder = folder
        self._plan = plan
        self._job = plan.terms.job
        self.shards: dict[int, Entry] = {}
        self.inputs = 0
        self.rejected = 0
        for number in map(shard_number, folder.names(INDEX_FOLDER)):
            if number is not None and number < plan.shard_count:
                self.enter(number)

    def enter(self, number: int) -> bool:
        """Count a shard as done, if its index is sound and its tar is all there."""
        try:
            index = ShardIndex(self._folder, number)
            index.check()
        except DatasetError:
            return False
        totals = index.totals
        whole = not totals.samples or self._folder.size(shard_name(number)) == totals.bytes
        if not whole or (index.job, index.number) != (self._job, number):
            return False
        if number not in self.shards:
            self.shards[number] = Entry(totals, index.checksum, index.lines, index.counts)
            self.inputs += len(self._plan.shard_range(number))
            self.rejected += totals.rejected
        return True

    def forget_rejections(self) -> None:
        """Count the shards that have rejections as unfinished."""
        for number in self.with_rejections():
            del self.shards[number]
            self.inputs -= len(self._plan.shard_range(number))
        self.rejected = 0

    def unfinished(self) -> list[int]:
        return [number for number in range(self._plan.shard_count) if number not in self.shards]

    def with_rejections(self) -> list[int]:
        return sorted(number for number, entry in self.shards.items() if entry.totals.rejected)

    def leading(self) -> list[Entry]:
        """The shards before the first unfinished one, which no timing of workers can change."""
        numbers = itertools.takewhile(self.shards.__contains__, itertools.count())
        return [self.shards[number] for number in numbers]

    def samples(self) -> int:
        return sum(entry.totals.samples for entry in self.shards.values())

    def counts(self) -> dict[str, int]:
        total: Counter[str] = Counter()
        for entry in self.shards.values():
            total.update(entry.counts)
        return dict(sorted(total.items()))

    def rejections(self) -> Iterator[Rejection]:
        """Those of the leading shards, with lines counted from the start of the source."""
        lines = 0
        for number, entry in enumerate(self.leading()):
            if entry.totals.rejected:
                yield from (each.after(lines) for each in self.rejections_in(number))
            lines += entry.lines

    def rejections_in(self, number: int) -> list[Rejection]:
        return ShardIndex(self._folder, number).rejections()
