"""Hugging Face's `imagefolder` and `audiofolder`: loose files, named by `metadata` tables."""

import functools
import itertools
import os
import posixpath
import re
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from shardprep.errors import SourceError
from shardprep.interface import Survey
from shardprep.sources.archives import is_archive
from shardprep.sources.files import FileSource
from shardprep.sources.folders import walk
from shardprep.sources.manifests import TableSource
from shardprep.sources.model import Row, Source
from shardprep.sources.sidecars import UnusedText
from shardprep.sources.splits import DEFAULT_SPLIT, choose_split, refuse_split, split_of
from shardprep.sources.stamps import exists
from shardprep.sources.tables import TableFile, TableRow, open_columnar, read_lines
from shardprep.storage import join_path, redact

_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_FILE_NAME = re.compile(r"file_names?\b", re.IGNORECASE)
_LINES_SEARCHED = 10
_FEWEST_OF_A_GLANCE = 1000  # A shorter list of first files is the whole folder.


def metadata_folder(source: FileSource, first: Sequence[str], survey: Survey) -> Source | None:
    """Recognise a folder with a `metadata` table that has a column of file names."""
    schema, options = source.schema, source.options
    if (
        source.kind != "folder"
        or not schema.roles
        or not (len(schema.media) == 1 or schema.whole_rows)
    ):
        return None
    is_packed = any(map(is_archive, first)) and not any(map(schema.files.by_name, first))
    if is_packed and not options.data_root:
        return None
    table = next(_tables_in_reach(source, first), None)
    if not table or not (options.columns or _names_files(source, table)):
        return None
    tables, media_splits = [], set[str | None]()
    for path in walk(source.home, Survey(output=survey.output)):
        if os.path.basename(path) in _NAMES:
            tables.append(path)
        elif schema.files.by_name(path):
            media_splits.add(_split_of(path, options.split))
    if split := _choose(source, tables, media_splits, survey):
        tables = [path for path in tables if _split_of(path, options.split) in (split, None)]
    by_folder: dict[str, str] = {}
    for path in tables:
        if (other := by_folder.setdefault(os.path.dirname(path), path)) != path:
            raise SourceError(
                f"{redact(source.path)} has both {other} and {path}.\n"
                "Give one of them as the source, or remove the other."
            )
    if not tables:
        return None
    found = source.as_tables(MetadataFolder, tables)
    found.split = split
    return found


def _tables_in_reach(source: FileSource, first: Sequence[str]) -> Iterator[str]:
    """Look among the first files, and in the folders that go on beyond them."""
    yield from (path for path in first if os.path.basename(path) in _NAMES)
    if len(first) >= _FEWEST_OF_A_GLANCE:
        above = itertools.accumulate(first[-1].split("/")[:-1], posixpath.join, initial="")
        for folder in dict.fromkeys([*above, source.options.split or DEFAULT_SPLIT]):
            paths = (posixpath.join(folder, name) for name in _NAMES)
            yield from (path for path in paths if exists(join_path(source.home, path)))


def _names_files(source: FileSource, table: str) -> bool:
    path, options = join_path(source.home, table), source.options
    if file := open_columnar(TableFile.at(path)):
        return any(map(_FILE_NAME.search, file.names))
    with suppress(SourceError):  # The folder is then a plain one, whose warning names the table.
        lines = itertools.islice(
            read_lines(path, options.encoding, options.limits), _LINES_SEARCHED
        )
        return any(_FILE_NAME.search(line.text) for line in lines)
    return False


@functools.lru_cache(64)
def _split_of_folder(folder: str, asked: str | None) -> str | None:
    return split_of(f"{folder}/", asked) if folder else None


def _split_of(path: str, asked: str | None) -> str | None:
    return _split_of_folder(path.rpartition("/")[0], asked)


def _choose(
    source: Source, tables: Sequence[str], of_media: set[str | None], survey: Survey
) -> str | None:
    """Return the split to read. A lone folder named `train` among others may be of trains."""
    asked, label = source.options.split, redact(source.path)
    of_tables = {_split_of(path, asked) for path in tables}
    names = set(filter(None, of_tables | of_media))
    if names and (asked or None not in of_tables or None not in of_media):
        return choose_split(label, names, asked, survey)
    refuse_split(label, asked)
    return None


@dataclass
class MetadataFolder(TableSource):
    """Gives the rows of one split, and then tells of the files that none of them names."""

    split: str | None = None
    _named: "array[int]" = field(default_factory=lambda: array("q"), init=False)

    def rows(self, survey: Survey) -> Iterator[Row]:
        yield from super().rows(survey)
        self._warn_of_the_rest(survey)

    def table_rows(self, path: str, optional: Sequence[str] = ()) -> Iterator[TableRow]:
        folder = os.path.dirname(path.removeprefix(join_path(self.home, "")))
        # A table above the folders of the splits may name the files of them all.
        shared = self.split and not _split_of_folder(folder, self.options.split)
        for row in super().table_rows(path, optional):
            cell = row.fields.get(self.schema.media[0])
            names = [
                posixpath.normpath(posixpath.join(folder, name.replace("\\", "/")))
                for name in (cell if isinstance(cell, list) else [cell])
                if isinstance(name, str)
            ]
            self._named.extend(map(hash, names))
            if not (shared and names) or _split_of(names[0], self.options.split) == self.split:
                yield row

    def _warn_of_the_rest(self, survey: Survey) -> None:
        named, tables = np.sort(np.array(self._named, np.int64)), set(self.tables)
        unused, count, first = UnusedText(self, survey), 0, ""
        for path in walk(self.home, survey):
            of_another = self.split and _split_of(path, self.options.split) not in (
                self.split,
                None,
            )
            at = named.searchsorted(hashed := hash(path))
            if of_another or path in tables or (at < len(named) and named[at] == hashed):
                continue
            survey.passed_over += 1
            if self.schema.files.by_name(path):
                count, first = count + 1, first or path
            else:
                unused.note(path)
        if count and not self.options.data_root:
            survey.warnings.append(
                f"no row names {count:,} of the {self.schema.files.noun}s in {redact(self.path)}, "
                f"such as {first}, so they are not read.\nTo read them, add their rows."
            )
