"""The sources of image recipes that list themselves: folders, archives and patterns."""

import functools
import os
from collections.abc import Iterator
from typing import Literal, NamedTuple

from shardprep.errors import BadInputError, OptionError, SourceError
from shardprep.interface import Input, Survey
from shardprep.media.archives import Archive, Scanned, is_archive, read_archive, scan_archive
from shardprep.media.files import exists, read_start, stamp_file
from shardprep.media.folders import Listed, list_files, stamp_of
from shardprep.media.images.formats import is_image_file, is_page_file
from shardprep.media.patterns import matches, split_pattern
from shardprep.media.remote.prefetcher import in_order
from shardprep.media.search import Found, Search
from shardprep.storage import (
    base_name,
    is_url,
    join_source,
    local_path,
    parent_source,
    redact,
    stat_source,
)

REQUESTS_OF_AN_ARCHIVE = 4  # An archive counts as several requests, as it reads far ahead.
_MOST_WARNINGS = 3


class ImageSource(NamedTuple):
    kind: Literal["folder", "archive", "pattern", "manifest"]
    path: str
    root: str
    """The folder or the archive from which the paths of its files start."""
    pattern: str = ""

    def listed(self, survey: Survey) -> Iterator[Listed]:
        if self.kind == "pattern":
            return matches(self.root, self.pattern, survey)
        return list_files(self.root, survey)


def image_source(source: str, data_root: str | None = None) -> ImageSource:
    if split := split_pattern(source):
        return ImageSource("pattern", source, *split)
    if is_folder(source):
        return ImageSource("folder", source, source)
    if is_archive(base_name(source)):
        return ImageSource("archive", source, source)
    return ImageSource("manifest", source, local_path(data_root or parent_source(source) or "."))


def is_folder(path: str) -> bool:
    found = stat_source(path) if is_url(path) else None
    return found.is_folder if found else os.path.isdir(path)


def check_source(source: ImageSource, search: Search, *for_a_manifest: str | None) -> None:
    path = redact(source.path)
    if source.kind != "manifest" and any(for_a_manifest):
        kind = f"{'an' if source.kind == 'archive' else 'a'} {source.kind}"
        raise OptionError(f"--data-root and --encoding are for a manifest, and {path} is {kind}.")
    is_file = is_url(source.path) or os.path.isfile(source.path)
    if source.kind == "manifest" and is_file and _wanted(search, source.path):
        raise SourceError(f"{path} is one input.\nGive a folder of them, or a manifest.")


def whole_archive(path: str, search: Search) -> Archive:
    """An archive that is all there is, so that nothing can go on if it cannot be read at all."""
    try:
        stamp = stamp_file(".", path)
    except BadInputError as error:
        raise SourceError(f"{redact(path)}: {error}.\nCheck the path.") from None
    archive = read_archive(path, stamp._replace(path=""), search)
    if archive.damage and not archive.members:
        raise SourceError(f"{redact(path)}: {archive.damage}")
    return archive


def scan_files(source: ImageSource, search: Search, weight: int, survey: Survey) -> Iterator[Found]:
    def requests(listed: Listed) -> int:
        if is_archive(listed[0]):
            return REQUESTS_OF_AN_ARCHIVE
        wanted = search.by_name(listed[0])
        return wanted is None or not listed[1] or bool(wanted and search.measure)

    examine = functools.partial(_examine, source.root, search, weight)
    if source.kind == "archive":
        results = iter([scan_archive(whole_archive(source.path, search), weight)])
    elif is_url(source.root):
        results = in_order(examine, source.listed(survey), requests)
    else:
        results = map(examine, source.listed(survey))
    for found, passed_over, warning in results:
        survey.passed_over += passed_over
        if warning and len(survey.warnings) < _MOST_WARNINGS:
            survey.warnings.append(warning)
        yield from found


def _examine(root: str, search: Search, weight: int, listed: Listed) -> Scanned:
    path = listed[0]
    named = search.by_name(path)
    packed = not named and is_archive(path)
    if not named and not packed:
        full = join_source(root, path)
        if not _wanted(search, full) and (listed[1] or exists(full)):
            return Scanned([], 1)
    try:
        stamp = stamp_of(root, listed)
    except BadInputError as error:
        return Scanned([Found(Input(path, path, problem=str(error)))])
    if packed:
        return scan_archive(read_archive(join_source(root, path), stamp, search), weight)
    measure = None
    if search.measure and is_url(root):
        measure = search.measured(
            functools.partial(read_start, join_source(root, path), stamp), stamp.size
        )
    return Scanned([Found(Input(path, path, weight, (stamp,)), measure)])


def _wanted(search: Search, path: str) -> bool:
    return is_page_file(path) if search.pdfs else is_image_file(path)
