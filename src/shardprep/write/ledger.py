"""Which shards of a plan are done. A shard's index is the record that it is."""

from collections.abc import Iterator

from shardprep.errors import DatasetError
from shardprep.format.layout import INDEX_FOLDER, shard_name, shard_number
from shardprep.format.shard_index import ShardIndex, ShardTotals
from shardprep.interface import Rejection
from shardprep.storage import Folder
from shardprep.write.plan import Plan


class Ledger:
    def __init__(self, folder: Folder, plan: Plan) -> None:
        self._folder = folder
        self._plan = plan
        self._job = plan.terms.job
        self.shards: dict[int, tuple[ShardTotals, int]] = {}
        """The totals and the index checksum of each finished shard."""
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
            self.shards[number] = (totals, index.checksum)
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
        return sorted(number for number, (totals, _) in self.shards.items() if totals.rejected)

    def rejections(self) -> Iterator[Rejection]:
        for number in self.with_rejections():
            yield from ShardIndex(self._folder, number).rejections()
