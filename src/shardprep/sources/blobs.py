"""Fetching a blob's bytes, from a disk, a URL or an archive at either.

What has gone or changed since the scan fails the job. It is never a rejection.
"""

import functools
import io
import os
import zipfile
from bisect import bisect_left
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, BinaryIO, Generic, Protocol, TypeVar

from shardprep.errors import BadInputError, MissingFileError
from shardprep.interface import FileStamp
from shardprep.sources.archives import content_of
from shardprep.sources.model import LARGE_FILE, Blob, Extent, FileKind, Member, Source
from shardprep.sources.stamps import check_stamp, check_unchanged, explain_fault, read_file
from shardprep.storage import is_url, join_path, open_file, read_range, stat_file
from shardprep.storage.files import RangedFile, changed
from shardprep.storage.prefetch import JoinedRanges, Range
from shardprep.storage.retry import retry_on_disk


def location_of(root: str, blob: Blob) -> str:
    """Return the path or the URL of the file that holds a blob."""
    path = blob.member.archive if blob.member else blob.stamp.path
    return join_path(root, path) if path else root


def read_blob(root: str, blob: Blob, count: int | None = None) -> bytes:
    """Return a blob's content, or its first `count` bytes. Any thread may call this."""
    if not blob.member:
        return read_file(root, blob.stamp, count)
    extent = blob.member.extent
    read = functools.partial(_read_range, _archive_stamp(root, blob, blob.member))
    if count is None:
        return _unpack(extent, read(extent.start, extent.stop))
    return content_of(extent, read, count)


def measure_blob(root: str, blob: Blob, kind: FileKind) -> Any:
    """Return what `kind.measure` learns of a blob, or the BadInputError that it raised."""
    return kind.measured(functools.partial(read_blob, root, blob), blob.stamp.size)


def open_blob(root: str, blob: Blob) -> BinaryIO:
    """Open a blob that may be too large to hold. Seeking back in a compressed member is slow."""
    path = location_of(root, blob)
    if not blob.member:
        check_stamp(path, blob.stamp)
        return open_file(path)
    archive, extent = _archive_stamp(root, blob, blob.member), blob.member.extent
    check_stamp(path, archive)
    if extent.method is None:

        def fetch(start: int, stop: int) -> bytes:
            return _read_range(archive, extent.start + start, extent.start + stop)

        return io.BufferedReader(RangedFile(fetch, extent.size, blob.stamp.path))
    # Given a path, zipfile closes the file when the member is closed.
    with zipfile.ZipFile(open_file(path) if is_url(path) else path) as packed:
        info = next(each for each in packed.infolist() if each.header_offset == extent.start)
        return packed.open(info)  # type: ignore[return-value]


class BlobReader:
    """A worker's way to a source's blobs, which fetches those at URLs ahead and together."""

    def __init__(
        self, source: Source, withheld_url: Callable[[int, int], str] | None = None
    ) -> None:
        self._source = source
        self._withheld_url = withheld_url or source.withheld_url
        self._kind, self.limits = source.schema.files, source.options.limits
        self.as_released = source.options.as_released
        self._check_once = functools.lru_cache(64)(_check_url)
        self.prefetch(())

    def prefetch(self, rows: Iterable[Sequence[Blob]]) -> None:
        """Start on the blobs of the rows that will be read next, in this order."""
        self._urls: dict[tuple[int, int], str] = {}
        # A range this large is never joined to another, so `_download` sees it as it is.
        self._large: dict[Range, Blob] = {}
        self._steps: defaultdict[Blob, list[int]] = defaultdict(list)
        self._step = 0
        ranges: list[list[Range]] = []
        for blobs in rows:
            if remote := [blob for blob in blobs if is_url(self._location(blob))]:
                for blob in remote:
                    self._steps[blob].append(len(ranges))
                ranges.append(list(map(self._range_of, remote)))
        self._ahead = JoinedRanges(ranges, self._download)

    def read(self, blob: Blob, *, any_kind: bool = False) -> bytes:
        """Return a blob's content. A large one that is not of the schema's kind is rejected."""
        root, size = self._source.root, blob.stamp.size
        if not is_url(url := self._location(blob)):
            if size > LARGE_FILE and not any_kind:
                self._kind.check_large(functools.partial(read_blob, root, blob), size)
            return read_blob(root, blob)
        if not blob.member:
            return self._fetch(blob, url, size)
        extent = blob.member.extent
        self._check_once(_archive_stamp(root, blob, blob.member))
        stored = self._fetch(blob, url, extent.stop - extent.start)
        if not any_kind:  # Even if little was fetched, it may unpack to much.
            self._kind.check_large(functools.partial(_unpack, extent, stored), size)
        return _unpack(extent, stored)

    def _location(self, blob: Blob) -> str:
        if not blob.withheld:
            return location_of(self._source.root, blob)
        if blob.withheld not in self._urls:
            self._urls[blob.withheld] = self._withheld_url(*blob.withheld)
        return self._urls[blob.withheld]

    def _range_of(self, blob: Blob) -> Range:
        # The byte after a file's end shows if it has grown.
        start, stop = blob.member.extent[:2] if blob.member else (0, blob.stamp.size + 1)
        wanted = self._location(blob), start, stop
        if stop - start > LARGE_FILE and self._kind.by_name(blob.stamp.path) is not False:
            self._large[wanted] = blob
        return wanted

    def _fetch(self, blob: Blob, url: str, size: int) -> bytes:
        steps = self._steps.get(blob, [])
        if expected := (at := bisect_left(steps, self._step)) < len(steps):
            self._step = steps[at]
        try:
            data = self._ahead.read(self._step if expected else -1, self._range_of(blob))
        except MissingFileError:
            raise changed(url) from None
        if len(data) != size:
            raise changed(url)
        return data

    def _download(self, url: str, start: int, stop: int) -> bytes:
        if blob := self._large.get((url, start, stop)):
            member, stamp = blob.member, blob.stamp
            extent = member.extent if member else Extent(0, stamp.size, stamp.size)
            read = functools.partial(content_of, extent, functools.partial(read_range, url))
            try:
                self._kind.check_large(read, stamp.size)
            except BadInputError:
                # A file that has been replaced looks damaged.
                size = member.archive_size if member else stamp.size
                _check_url(FileStamp(url, size, stamp.modified_ns))
                raise
        return read_range(url, start, stop)


class _Closable(Protocol):
    def close(self) -> None: ...


File = TypeVar("File", bound=_Closable)


class OpenFiles(Generic[File]):
    """Keeps the most recently used files open, for one thread at a time."""

    def __init__(self, open_path: Callable[[str], File], max_open: int) -> None:
        self._files: OrderedDict[str, File] = OrderedDict()
        self._open_path = open_path
        self._max_open = max_open

    def get(self, path: str) -> File:
        if path not in self._files:
            if len(self._files) >= self._max_open:
                self._files.popitem(last=False)[1].close()
            self._files[path] = self._open_path(path)
        self._files.move_to_end(path)
        return self._files[path]

    def __del__(self) -> None:
        while self._files:
            self._files.popitem()[1].close()


def _archive_stamp(root: str, blob: Blob, member: Member) -> FileStamp:
    return FileStamp(location_of(root, blob), member.archive_size, blob.stamp.modified_ns)


def _unpack(extent: Extent, stored: bytes, count: int | None = None) -> bytes:
    """Return the content of a member whose whole extent is in memory."""
    first = extent.start
    return content_of(extent, lambda start, stop: stored[start - first : stop - first], count)


def _check_url(stamp: FileStamp) -> None:
    found = stat_file(stamp.path)
    if not found or (found.size, found.modified_ns) != (stamp.size, stamp.modified_ns):
        raise changed(stamp.path)


def _read_range(archive: FileStamp, start: int, stop: int) -> bytes:
    def read() -> bytes:
        with open(archive.path, "rb") as file:
            check_unchanged(archive.path, archive, os.fstat(file.fileno()))
            file.seek(start)
            return file.read(max(stop - start, 0))

    if is_url(archive.path):
        data = read_range(archive.path, start, stop)
    else:
        try:
            data = retry_on_disk(read)
        except OSError as error:
            raise explain_fault(archive.path, error) from error
    if len(data) < stop - start:
        raise changed(archive.path)
    return data
