"""A worker's way to the files of an input: on a disk, at a URL or in an archive."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, Literal

from shardprep.errors import BadInputError, MissingFileError
from shardprep.interface import FileStamp, Input
from shardprep.media.archives import Span, content_of, parse_sidecar
from shardprep.media.files import LARGE_FILE, changed, check_unchanged, explain_fault, read_file
from shardprep.media.image_manifest import WithheldUrls
from shardprep.media.image_sources import ImageSource
from shardprep.media.images.formats import check_start
from shardprep.media.limits import USUAL, Limits
from shardprep.media.remote.ranges import JoinedRanges, Range
from shardprep.media.search import PLACE
from shardprep.storage import is_url, join_source, read_source, stat_source
from shardprep.storage.retry import with_retries


def place_of(item: Input) -> dict[str, Any]:
    return item.payload.get(PLACE, {}) if item.payload else {}


class InputFiles:
    """What has gone or changed since the scan fails the job. It is never a rejection.

    A large file whose first bytes show that it is not of the `kind` is rejected unread.
    """

    def __init__(
        self,
        source: ImageSource,
        encoding: str | None = None,
        limits: Limits = USUAL,
        *,
        kind: Literal["images", "pages", "any"] = "images",
    ) -> None:
        self._kind = kind
        self._limits = limits
        self._root = source.root
        self._withheld = WithheldUrls(source.path, encoding, limits)
        self._check_once = functools.lru_cache(64)(_check_url)
        self._steps: dict[str, int] = {}
        self._urls: dict[int, str] = {}
        # A range this large is never joined to another, so it is fetched under its own key.
        self._large: dict[Range, tuple[FileStamp, Span]] = {}
        self._ahead = JoinedRanges([], self._download)

    def prefetch(self, inputs: Sequence[Input]) -> None:
        """These will be read next, in this order."""
        self._urls, self._large = {}, {}
        remote = [item for item in inputs if not item.problem and is_url(self._path(item, 0))]
        self._steps = {item.id: step for step, item in enumerate(remote)}
        self._ahead = JoinedRanges(map(self._ranges, remote), self._download)

    def read(self, item: Input, number: int = 0) -> bytes:
        """The content of `item.files[number]`."""
        stamp, place = item.files[number], place_of(item)
        remote = is_url(path := self._path(item, number))
        if "spans" in place:
            span = Span(*place["spans"][number])
            if remote:  # Even if little was fetched, it may unpack to much.
                read_range = self._stored(item, self._range(item, number))
            else:
                read_range = functools.partial(_read_range, self._archive(item))
            self._check_start(functools.partial(content_of, span, read_range), span.size)
            return content_of(span, read_range) if remote else self._member(item, span)
        if not remote:
            self._check_start(functools.partial(read_file, self._root, stamp), stamp.size)
            return read_file(self._root, stamp)
        data = self._fetch(item, self._range(item, number))
        if len(data) != stamp.size:
            raise changed(path)
        return data

    def sidecars(self, item: Input) -> dict[str, Any]:
        """What rides along with an image in a WebDataset shard, by extension."""
        spans = place_of(item).get("sidecars", {})
        return {
            kind: parse_sidecar(kind, self._member(item, Span(*span)), self._limits)
            for kind, span in spans.items()
        }

    def _path(self, item: Input, number: int) -> str:
        place = place_of(item)
        if "row" in place:
            if place["row"] not in self._urls:
                self._urls[place["row"]] = self._withheld.of_row(place["row"])
            return self._urls[place["row"]]
        path = place.get("archive", item.files[number].path)
        return join_source(self._root, path) if path else self._root

    def _ranges(self, item: Input) -> list[Range]:
        sidecars = place_of(item).get("sidecars", {}).values()
        files = [self._range(item, number) for number in range(len(item.files))]
        return files + [(self._path(item, 0), span[0], span[1]) for span in sidecars]

    def _range(self, item: Input, number: int) -> Range:
        """Where a file lies at its URL. A large one is noted for `_download` to check."""
        url, place, stamp = self._path(item, number), place_of(item), item.files[number]
        if "spans" in place:
            stamp, span = self._archive(item), Span(*place["spans"][number])
        else:  # The byte after its end shows if a file has grown.
            stamp, span = stamp._replace(path=url), Span(0, stamp.size + 1, stamp.size)
        if span.stop - span.start > LARGE_FILE:
            self._large[url, span.start, span.stop] = stamp, span
        return url, span.start, span.stop

    def _download(self, url: str, start: int, stop: int) -> bytes:
        if large := self._large.get((url, start, stop)):
            stamp, span = large
            read_range = functools.partial(read_source, url)
            try:
                self._check_start(functools.partial(content_of, span, read_range), span.size)
            except BadInputError:
                _check_url(stamp)  # A file that has been replaced looks damaged.
                raise
        return read_source(url, start, stop)

    def _check_start(self, read: Callable[[int], bytes], size: int) -> None:
        if self._kind != "any":
            check_start(read, size, pdfs=self._kind == "pages")

    def _archive(self, item: Input) -> FileStamp:
        return FileStamp(self._path(item, 0), place_of(item)["size"], item.files[0].modified_ns)

    def _fetch(self, item: Input, wanted: Range) -> bytes:
        try:
            return self._ahead.read(self._steps.get(item.id, -1), wanted)
        except MissingFileError:
            raise changed(wanted[0]) from None

    def _member(self, item: Input, span: Span) -> bytes:
        return content_of(span, self._stored(item, (self._path(item, 0), span.start, span.stop)))

    def _stored(self, item: Input, wanted: Range) -> Callable[[int, int], bytes]:
        """Read a range of the input's archive at once, and serve parts of it from memory."""
        stamp, (path, first, last) = self._archive(item), wanted
        if is_url(path):
            self._check_once(stamp)
            data = self._fetch(item, wanted)
        else:
            data = _read_range(stamp, first, last)
        if len(data) != last - first:
            raise changed(path)
        return lambda start, stop: data[start - first : stop - first]


def _check_url(stamp: FileStamp) -> None:
    found = stat_source(stamp.path)
    if not found or (found.size, found.modified_ns) != (stamp.size, stamp.modified_ns):
        raise changed(stamp.path)


def _read_range(stamp: FileStamp, start: int, stop: int) -> bytes:
    def read() -> bytes:
        with open(stamp.path, "rb") as file:
            check_unchanged(stamp.path, stamp, os.fstat(file.fileno()))
            file.seek(start)
            return file.read(max(stop - start, 0))

    try:
        return with_retries(read, OSError, (PermissionError,))
    except OSError as error:
        raise explain_fault(stamp.path, error) from error
