"""A worker's way to the files of an input: on a disk, at a URL or in an archive."""

import functools
import os
from collections.abc import Sequence
from typing import Any

from shardprep.errors import MissingFileError
from shardprep.interface import FileStamp, Input
from shardprep.media.archives import Span, content_of, parse_sidecar
from shardprep.media.files import changed, check_unchanged, explain_fault, read_file
from shardprep.media.image_manifest import WithheldUrls
from shardprep.media.image_sources import ImageSource
from shardprep.media.limits import USUAL, Limits
from shardprep.media.remote.ranges import JoinedRanges, Range
from shardprep.media.search import PLACE
from shardprep.storage import is_url, join_source, stat_source
from shardprep.storage.retry import with_retries


def place_of(item: Input) -> dict[str, Any]:
    return item.payload.get(PLACE, {}) if item.payload else {}


class InputFiles:
    """What has gone or changed since the scan fails the job. It is never a rejection."""

    def __init__(
        self, source: ImageSource, encoding: str | None = None, limits: Limits = USUAL
    ) -> None:
        self._limits = limits
        self._root = source.root
        self._withheld = WithheldUrls(source.path, encoding, limits)
        self._check_once = functools.lru_cache(64)(_check_url)
        self._steps: dict[str, int] = {}
        self._urls: dict[int, str] = {}
        self._ahead = JoinedRanges([])

    def prefetch(self, inputs: Sequence[Input]) -> None:
        """These will be read next, in this order."""
        self._urls = {}
        remote = [item for item in inputs if not item.problem and is_url(self._path(item, 0))]
        self._steps = {item.id: step for step, item in enumerate(remote)}
        self._ahead = JoinedRanges(map(self._ranges, remote))

    def read(self, item: Input, number: int = 0) -> bytes:
        """The content of `item.files[number]`."""
        stamp, place = item.files[number], place_of(item)
        if "spans" in place:
            return self._member(item, Span(*place["spans"][number]))
        if not is_url(url := self._path(item, number)):
            return read_file(self._root, stamp)
        data = self._fetch(item, (url, 0, stamp.size + 1))
        if len(data) != stamp.size:
            raise changed(url)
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
        place = place_of(item)
        if "spans" in place:
            spans = [*place["spans"], *place.get("sidecars", {}).values()]
            url = self._path(item, 0)
            return [(url, span[0], span[1]) for span in spans]
        # The byte after its end shows if a file has grown.
        return [(self._path(item, at), 0, stamp.size + 1) for at, stamp in enumerate(item.files)]

    def _fetch(self, item: Input, wanted: Range) -> bytes:
        try:
            return self._ahead.read(self._steps.get(item.id, -1), wanted)
        except MissingFileError:
            raise changed(wanted[0]) from None

    def _member(self, item: Input, span: Span) -> bytes:
        path = self._path(item, 0)
        stamp = FileStamp(path, place_of(item)["size"], item.files[0].modified_ns)
        if is_url(path):
            self._check_once(stamp)
            data = self._fetch(item, (path, span.start, span.stop))
        else:
            data = _read_span(stamp, span)
        if len(data) != span.stop - span.start:
            raise changed(path)
        return content_of(span, lambda start, stop: data[start - span.start : stop - span.start])


def _check_url(stamp: FileStamp) -> None:
    found = stat_source(stamp.path)
    if not found or (found.size, found.modified_ns) != (stamp.size, stamp.modified_ns):
        raise changed(stamp.path)


def _read_span(stamp: FileStamp, span: Span) -> bytes:
    def read() -> bytes:
        with open(stamp.path, "rb") as file:
            check_unchanged(stamp.path, stamp, os.fstat(file.fileno()))
            file.seek(span.start)
            return file.read(span.stop - span.start)

    try:
        return with_retries(read, OSError, (PermissionError,))
    except OSError as error:
        raise explain_fault(stamp.path, error) from error
