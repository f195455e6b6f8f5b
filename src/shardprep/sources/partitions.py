"""Cutting a source into partitions: batches of a folder's files, or of a source's tables.

Cutting costs only the listing. All that is done for each row is left to whoever plans a partition.
"""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from shardprep.errors import ShardprepError
from shardprep.interface import Survey
from shardprep.interface.partitions import DriverOnlyError, Partition, Partitions
from shardprep.sources.archives import is_archive
from shardprep.sources.files import FileSource
from shardprep.sources.folders import Listed
from shardprep.sources.manifests import TableSource
from shardprep.sources.model import Row, Source
from shardprep.sources.sidecars import Paired, UnusedText, may_hold_text
from shardprep.sources.stamps import explain_fault
from shardprep.storage import FileStat, base_name, is_url, join_path, stat_file
from shardprep.storage.threads import in_order

Narrowed = TypeVar("Narrowed", bound=Source)
_File = tuple[Listed, dict[str, Listed] | None]
"""A file and its sidecars, as plain values, which pickle faster than a `Paired`."""
_Unused = tuple[str, bool]
"""A path that is no input, and whether it lies in an archive."""

PARTITION_ROWS = 4096
"""A partition ends once it is likely to have this many rows."""
_BYTES_OF_A_MEMBER = 2048
_BYTES_OF_A_ROW = 128
_REMOTE_ARCHIVES_AT_ONCE = 4  # They are listed on threads, which hides the wait for replies.


def partitions_of(source: Source, survey: Survey) -> Partitions | None:
    """Return the source's partitions in order, or None if it must be listed as a whole.

    A layout's subclass may join its rows with anything, so only the plain sources are cut.
    """
    if type(source) is FileSource and source.kind != "archive":
        if not source.schema.archives_beside_files:
            return None
        text = UnusedText(source, survey)

        def warn(unused: list[_Unused]) -> None:
            for path, packed in unused:
                text.note(path, packed=packed)

        return Partitions(_file_partitions(source, survey), warn)
    if type(source) is TableSource and len(source.tables) > 1:
        # An archive of the media would be listed again for each partition.
        whole = is_archive(base_name(source.root)) or source.holds_files()
        return None if whole else Partitions(_table_partitions(source))
    return None


@dataclass
class _FilePartition(FileSource):
    """Some of the files that a folder or a pattern lists, each with its sidecars."""

    files: Sequence[_File] = ()
    met: Mapping[int, list[_Unused]] = field(default_factory=dict)
    """What the listing passed over before each of the files, or after the last."""
    first_row: int | None = None
    row_count: int = 0
    unused: list[_Unused] = field(default_factory=list)

    def rows(self, survey: Survey) -> Iterator[Row]:
        for at, examined in enumerate(self._examine_all(survey, UnusedText(self, survey))):
            survey.passed_over += examined.passed_over
            self.unused += self.met.get(at, ())
            if (examined.unused or examined.unused_members) and self.schema.sidecars:
                self.unused += [(path, False) for path in examined.unused]
                self.unused += [(path, True) for path in examined.unused_members]
            yield from examined.rows
        self.unused += self.met.get(len(self.files), ())

    def _with_sidecars(self, survey: Survey, unused: UnusedText) -> Iterator[Paired[Any]]:
        return (Paired(file, beside) if beside else Paired(file) for file, beside in self.files)


class _Batch(UnusedText):
    """Gathers the next partition's files, and in their order what the listing passes over."""

    def __init__(self, source: FileSource) -> None:
        self._whole = source
        self.files: list[_File] = []
        self._met: dict[int, list[_Unused]] = {}

    def note(self, path: str, *, packed: bool = False) -> None:
        if may_hold_text(path) or is_archive(path):  # A pattern has every neighbour noted.
            self._met.setdefault(len(self.files), []).append((path, packed))

    def take(self) -> _FilePartition:
        files, met, self.files, self._met = self.files, self._met, [], {}
        return _narrow(self._whole, _FilePartition, files=files, met=met)


def _file_partitions(source: FileSource, survey: Survey) -> Iterator[Partition]:
    remote = is_url(source.home)
    most = -(-PARTITION_ROWS // _REMOTE_ARCHIVES_AT_ONCE) if remote else PARTITION_ROWS

    def rows_in_archive(path: str, stat: FileStat | None) -> int:
        if remote and not stat:
            return most
        size = stat.size if stat else _size_of(join_path(source.home, path))
        return min(1 + size // _BYTES_OF_A_MEMBER, most)

    batch, rows = _Batch(source), 0
    try:
        for file, beside in source._with_sidecars(survey, batch):
            if rows >= PARTITION_ROWS:
                yield batch.take()
                rows = 0
            batch.files.append((file, dict(beside) if beside else None))
            rows += rows_in_archive(*file) if is_archive(file[0]) else 1
    except ShardprepError:
        if batch.files:
            yield batch.take()  # One of these may fail first.
        raise
    yield batch.take()


@dataclass
class _TablePartition(TableSource):
    """Some of a source's manifests."""

    first_row: int | None = None
    row_count: int = 0
    unused: list[_Unused] = field(default_factory=list)

    def rows(self, survey: Survey) -> Iterator[Row]:
        try:
            for row in self._listed_rows():
                # Such a blob has its row's number within its path.
                if self.first_row is None and any(blob.withheld for blob in row.blobs):
                    raise DriverOnlyError
                yield row
        except OSError as error:
            raise explain_fault(error.filename or self.path, error) from error

    def _numbered_rows(self) -> Iterator[Any]:
        first = self.first_row
        for numbered in super()._numbered_rows():
            self.row_count = numbered.number + 1
            yield numbered._replace(number=first + numbered.number) if first else numbered


def _table_partitions(source: TableSource) -> Iterator[Partition]:
    paths = (join_path(source.home, name) for name in source.tables)
    tables: list[str] = []
    rows = 0
    for name, size in zip(source.tables, in_order(_size_of, paths, is_url), strict=True):
        if rows >= PARTITION_ROWS:
            yield _narrow(source, _TablePartition, tables=tables)
            tables, rows = [], 0
        tables.append(name)
        rows += 1 + size // _BYTES_OF_A_ROW
    yield _narrow(source, _TablePartition, tables=tables)


def _size_of(path: str) -> int:
    """Return 0 for a file that is amiss, which its partition will explain."""
    with suppress(OSError, ValueError, ShardprepError):
        if not is_url(path):
            return os.path.getsize(path)
        if found := stat_file(path):
            return found.size
    return 0


def _narrow(source: Source, kind: type[Narrowed], **own: Any) -> Narrowed:
    names = (each.name for each in dataclasses.fields(source) if each.init)
    return kind(**{name: getattr(source, name) for name in names} | own)
