"""A finished dataset, as a job that adds to it or mends it sees it."""

import functools
from collections.abc import Iterator

from shardprep.errors import DatasetError, JobError
from shardprep.format.layout import INDEX_FOLDER, index_name, plan_name, shard_name
from shardprep.format.manifest import read_manifest
from shardprep.format.shard_index import ShardRow
from shardprep.format.shard_table import ShardTable
from shardprep.interface import Rejection
from shardprep.storage import Folder
from shardprep.storage.threads import map_requests
from shardprep.write import repairs
from shardprep.write.ledger import rejections_of
from shardprep.write.plan import Terms, read_terms


class Edition:
    """Its jobs are numbered from 0, the one that made it, to `manifest.appends`."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.manifest = read_manifest(folder)
        self.table = ShardTable(folder, self.manifest)
        self.jobs = range(self.manifest.appends + 1)

    @functools.cached_property
    def terms(self) -> list[Terms]:
        return list(map_requests(self.folder, self._terms_of, self.jobs))

    def shards_of(self, job: int) -> range:
        starts = [0, *(shards for _, shards in self.table.earlier), len(self.table)]
        return range(starts[job], starts[job + 1])

    def rows_of(self, job: int) -> Iterator[tuple[int, ShardRow]]:
        return ((number, self.table.row(number)) for number in self.shards_of(job))

    def lines_after(self, job: int) -> int:
        """How many lines of its source lie before the place where a job stopped."""
        return self.terms[job].first_line + sum(row.lines for _, row in self.rows_of(job))

    def rejections(self) -> Iterator[Rejection]:
        for job in self.jobs:
            yield from rejections_of(self.folder, self.rows_of(job), self.terms[job].first_line)

    def missing(self) -> list[int]:
        """The shards that lack a file, have the wrong size, or are marked as damaged.

        The indexes that hold rejections are read too, since an append cannot do without them.
        """
        sizes, damaged = self.folder.sizes(), repairs.marked(self.folder)
        rejecting = [n for n in range(len(self.table)) if self.table.totals(n).rejected]
        sound = map_requests(self.folder, self._has_sound_index, rejecting)
        damaged.update(number for number, each in zip(rejecting, sound, strict=True) if not each)
        indexes = {f"{INDEX_FOLDER}/{name}" for name in self.folder.names(INDEX_FOLDER)}
        return [
            number
            for number in range(len(self.table))
            if number in damaged
            or index_name(number) not in indexes
            or sizes.get(shard_name(number), 0) != self.table.totals(number).bytes
        ]

    def _has_sound_index(self, number: int) -> bool:
        try:
            self.table.index(number).check()
        except DatasetError:
            return False
        return True

    def _terms_of(self, job: int) -> Terms:
        try:
            return read_terms(self.folder, job)
        except DatasetError as error:
            raise JobError(
                f"{self.folder.label(plan_name(job))} is missing or damaged, so there is no "
                "telling which inputs the dataset holds.\nCopy it again, or prepare the new "
                "inputs in another folder and read both with shardprep.mix."
            ) from error
