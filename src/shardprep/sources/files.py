"""Sources that list themselves: a folder, a pattern, an archive, or WebDataset shards."""

import itertools
import json
import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from shardprep.errors import BadInputError
from shardprep.interface import FileStamp, Survey
from shardprep.interface.limits import Limits
from shardprep.sources.archives import (
    Archive,
    ArchiveEntry,
    is_archive,
    list_archive,
    list_whole_archive,
)
from shardprep.sources.blobs import measure_blob
from shardprep.sources.folders import Listed, is_wanted, list_files, list_matches, stamp_of
from shardprep.sources.manifests import TableSource
from shardprep.sources.model import Blob, Row, Schema, Source, sidecar_path
from shardprep.sources.stamps import exists
from shardprep.sources.tables.jsonl import check_depth
from shardprep.storage import is_url, join_path
from shardprep.storage.threads import in_order

Tables = TypeVar("Tables", bound=TableSource)

_SIDECARS = ("txt", "cls", "json")
_REQUESTS_OF_AN_ARCHIVE = 4  # An archive counts as several requests, as it reads far ahead.
_MOST_WARNINGS = 3
_REPLACED = "a later member of the archive has the same name"
_INCOMPLETE = "the tar breaks off here, so members of its sample may be missing"
_IMG2DATASET_SHARD = re.compile(r"([0-9]{5})\.tar")


class _Examined(NamedTuple):
    """What one listed file turned out to hold."""

    rows: list[Row]
    passed_over: int = 0
    warning: str | None = None


@dataclass
class FileSource(Source):
    """Gives a row for each file of the schema's kind, and for each one in an archive."""

    pattern: str = ""

    def rows(self, survey: Survey) -> Iterator[Row]:
        for rows, passed_over, warning in self._examine_all(survey):
            survey.passed_over += passed_over
            if warning and len(survey.warnings) < _MOST_WARNINGS:
                survey.warnings.append(warning)
            yield from rows

    def listed(self, survey: Survey) -> Iterator[Listed]:
        """List every file of a folder or a pattern, whatever its kind."""
        if self.kind == "pattern":
            return list_matches(self.home, self.pattern, survey)
        return list_files(self.home, survey)

    def as_tables(self, kind: type[Tables], tables: Sequence[str]) -> Tables:
        """Return the source of this kind that reads these of its files as tables."""
        return kind("manifest", self.path, self.home, self.root, self.schema, self.options, tables)

    def archives(self, survey: Survey) -> Iterator[Archive]:
        """List the members of the source, if it is an archive, or else of each archive in it."""
        if self.kind == "archive":
            return iter([list_whole_archive(self.path, self.schema.files, self.options.limits)])

        def read(listed: Listed) -> Archive:
            try:
                return self._list_archive(stamp_of(self.home, listed))
            except BadInputError as error:
                return Archive(FileStamp(listed[0], 0, 0), listed[0], damage=str(error))

        archives = (listed for listed in self.listed(survey) if is_archive(listed[0]))
        return in_order(read, archives, lambda _: _REQUESTS_OF_AN_ARCHIVE * is_url(self.home))

    def has_only_archives(self, survey: Survey) -> bool:
        """Return whether there is an archive, and no loose file whose name is of the kind."""
        found = False
        for path, _ in self.listed(Survey(output=survey.output)):
            if self.schema.files.by_name(path):
                return False
            found = found or is_archive(path)
        return found

    def _examine_all(self, survey: Survey) -> Iterator[_Examined]:
        if self.kind == "archive":
            return (_archive_rows(each, self.schema) for each in self.archives(survey))
        kind, remote = self.schema.files, is_url(self.home)
        opens_archives = (
            self.schema.archives_beside_files
            or self.kind == "pattern"
            or self.has_only_archives(survey)
        )

        def examine(listed: Listed) -> _Examined:
            path = listed[0]
            named = kind.by_name(path)
            packed = not named and opens_archives and is_archive(path)
            if not named and not packed:
                full = join_path(self.home, path)
                if not is_wanted(kind, full) and (listed[1] or exists(full)):
                    return _Examined([], 1)
            try:
                blob = Blob(stamp_of(self.home, listed))
            except BadInputError as error:
                return _Examined([Row(path, path, problem=str(error))])
            if packed:
                return _archive_rows(self._list_archive(blob.stamp), self.schema)
            measure = measure_blob(self.home, blob, kind) if remote and kind.measure else None
            return _Examined([Row(path, path, (blob,), measure=measure)])

        def requests(listed: Listed) -> int:
            if is_archive(listed[0]):
                return _REQUESTS_OF_AN_ARCHIVE
            wanted = kind.by_name(listed[0])
            return wanted is None or not listed[1] or bool(wanted and kind.measure)

        listing = self.listed(survey)
        return in_order(examine, listing, requests) if remote else map(examine, listing)

    def _list_archive(self, stamp: FileStamp) -> Archive:
        path = join_path(self.home, stamp.path)
        return list_archive(path, stamp, self.schema.files, self.options.limits)


def _archive_rows(archive: Archive, schema: Schema) -> _Examined:
    """Read an archive by key if it is a WebDataset shard, and else by path, as a folder."""
    if archive.is_own:
        return _Examined([], 1)
    entries, noun, warning = archive.entries, schema.files.noun, None
    groups = [list(group) for _, group in itertools.groupby(entries, _key)]
    keys = {_key(entry) for entry in entries if entry.wanted and schema.sidecars}
    # For each sidecar of a wanted file, whether it is stored next to that.
    beside = [
        any(other.wanted for other in group)
        for group in groups
        if _key(group[0]) in keys and any(map(_is_sidecar, group))
    ]
    unused = sum(not entry.wanted for entry in entries) + len(archive.hidden)
    # A tar that breaks off in its first key may have been a shard, too.
    cut_in_first = schema.sidecars and archive.damage and len(groups) == 1
    if archive.is_tar and all(beside) and (beside or cut_in_first):
        if archive.damage:
            groups[-1] = [each._replace(problem=each.problem or _INCOMPLETE) for each in groups[-1]]
        rows = [row for group in groups for row in _rows_of_key(archive, group, noun)]
        unused -= sum(map(_is_sidecar, entries))
    else:
        rows = list(_rows_by_path(archive))
        if beside:
            warning = (
                f"the .txt, .cls and .json files beside the {noun}s in {archive.name} are not "
                "read.\nTo keep them, make it a WebDataset shard, as with: tar --sort=name"
            )
    if archive.damage:
        rows.append(Row(archive.name, archive.name, problem=archive.damage))
    return _Examined(rows, unused, warning)


def _rows_by_path(archive: Archive) -> Iterator[Row]:
    entries = sorted((each for each in archive.entries if each.wanted), key=lambda each: each.name)
    for entry, following in itertools.zip_longest(entries, entries[1:]):
        path = os.path.join(archive.stamp.path, entry.name)
        if problem := _REPLACED if following and following.name == entry.name else entry.problem:
            yield Row(path, path, problem=problem)
        else:
            yield Row(path, path, (archive.blob_of(entry, path),), measure=entry.measure)


def _rows_of_key(archive: Archive, group: list[ArchiveEntry], noun: str) -> Iterator[Row]:
    key, by_name = _key(group[0]), {entry.name: entry for entry in group}
    wanted = [entry for entry in group if entry.wanted]
    if not wanted and any(map(_is_sidecar, group)):
        yield Row(_id(archive.name, key), f"{archive.name}/{key}", problem=f"its key has no {noun}")
    for entry in wanted:
        row_id = _id(archive.name, key if len(wanted) == 1 else entry.name)
        path = f"{archive.name}/{entry.name}"
        stems = (key, os.path.splitext(entry.name)[0])  # Its own stem wins.
        beside = {
            kind: sidecar
            for stem in stems
            for kind in _SIDECARS
            if (sidecar := by_name.get(f"{stem}.{kind}"))
        }
        faults = (f"{each.name}: {each.problem}" for each in beside.values() if each.problem)
        if problem := entry.problem or next(faults, None):
            yield Row(row_id, path, problem=problem)
            continue
        sidecars = {
            kind: archive.blob_of(each, sidecar_path(kind)) for kind, each in beside.items()
        }
        blobs = (archive.blob_of(entry, path),)
        yield Row(row_id, path, blobs, sidecars=sidecars, measure=entry.measure)


def _id(shard: str, key: str) -> str:
    """Return an id that depends on no other shard, so that it holds whatever is appended.

    img2dataset starts each key with its shard's number. Any other key may recur in another shard.
    """
    folder, name = os.path.split(shard)
    number = _IMG2DATASET_SHARD.fullmatch(name)
    if number and key.startswith(number[1]) and key.isdigit():
        return os.path.join(folder, key)
    return f"{shard}/{key}"


def _key(entry: ArchiveEntry) -> str:
    """Return the path up to the first dot of the file's name, as WebDataset does."""
    dot = entry.name.find(".", entry.name.rfind("/") + 1)
    return entry.name if dot < 0 else entry.name[:dot]


def _is_sidecar(entry: ArchiveEntry) -> bool:
    return not entry.wanted and entry.name.rpartition(".")[2] in _SIDECARS


def parse_sidecar(kind: str, data: bytes, limits: Limits) -> Any:
    """Return a caption, a label that is a number if it looks like one, or any JSON value."""
    try:
        text = data.decode("utf-8-sig")
        if kind == "json":
            check_depth(text, limits)
            return json.loads(text, parse_float=_finite, parse_constant=_finite)
    except UnicodeDecodeError as error:
        raise BadInputError(f"its .{kind} member is not UTF-8 at byte {error.start}") from None
    except ValueError as error:
        raise BadInputError(f"its .json member is not JSON: {error}") from None
    if kind == "txt":
        return text.rstrip("\r\n")
    label = text.strip()
    return int(label) if re.fullmatch(r"-?[0-9]{1,18}", label) else label


def _finite(text: str) -> float | None:
    """NaN and Infinity become None, as they do in a manifest."""
    return number if math.isfinite(number := float(text)) else None
