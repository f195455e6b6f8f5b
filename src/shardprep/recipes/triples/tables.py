"""Which tables a source of triples has, and what a job takes of each."""

import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from shardprep.errors import SourceError
from shardprep.interface import Survey
from shardprep.interface.limits import Limits
from shardprep.recipes.triples.collection import TextsOfIds
from shardprep.recipes.triples.options import TriplesOptions
from shardprep.recipes.triples.roles import RowOptions
from shardprep.recipes.triples.rows import ExaminedTable, examine
from shardprep.sources.beir import find_beir
from shardprep.sources.detect import names_table, open_source
from shardprep.sources.model import Blob, FileKind, Schema, SourceOptions
from shardprep.sources.splits import files_of_split, refuse_split
from shardprep.sources.tables import EmptyTableError, TableFile
from shardprep.sources.tables.ranges import TextFile
from shardprep.sources.tables.watermark import Remainder, Watermarks
from shardprep.storage import local_path, redact
from shardprep.storage.urls import base_name, is_url

_ROWS_OF_A_COPY = 16
_MOST_WARNINGS = 10
_RELEASED_NAME = re.compile(
    r"\.(parquet|([ct]sv|jsonl?|ndjson)(\.(gz|zstd?|xz|bz2))?)$", re.IGNORECASE
)
_ANY_FILES = Schema(FileKind("table", lambda _: True))


class Taken(NamedTuple):
    name: str  # What the plan calls the table.
    examined: ExaminedTable
    remainder: Remainder


def may_be_several(source: str, options: RowOptions) -> bool:
    kind = open_source(source, _ANY_FILES, SourceOptions()).kind
    if kind == "archive":  # That is told by name, but text is a table under any name.
        with suppress(SourceError):
            TextFile(TableFile.at(source), options.encoding)
            return False
    return kind != "manifest"


def take_one(
    recipe: TriplesOptions, source: str, options: RowOptions, watermarks: Watermarks, survey: Survey
) -> tuple[list[Taken], list[str]]:
    refuse_split(redact(source), recipe.split)
    index_texts = partial(_index_given_texts, recipe, options, survey.scratch)
    examined = examine(TableFile.at(source), options, index_texts, None)
    remainder = watermarks.take(examined.table, examined.opening)
    return [Taken(base_name(source), examined, remainder)], examined.warnings


def take_several(
    recipe: TriplesOptions, source: str, options: RowOptions, watermarks: Watermarks, survey: Survey
) -> tuple[list[Taken], list[str]]:
    """Each table has its own format and header, but the first settles the shape of all rows."""
    root, blobs, options, index_texts = _find_tables(recipe, source, options, survey)
    taken: list[Taken] = []
    warnings: list[str] = []
    said: set[str] = set()
    by_opening: dict[tuple[str, ...], str] = {}
    for blob in blobs:
        file = TableFile.of(root, blob)
        try:
            examined = examine(
                file, options, index_texts, taken[0].examined.shape if taken else None
            )
        except EmptyTableError:
            warnings.append(f"{file.name} has no rows.")
            continue
        # The files of one data set all have the same unused columns.
        warnings += [each for each in examined.warnings if each.removeprefix(file.name) not in said]
        said.update(each.removeprefix(file.name) for each in examined.warnings)
        remainder = watermarks.take(examined.table, examined.opening)
        if remainder.start == 0:
            opening = tuple(digest for _, digest in examined.opening[:_ROWS_OF_A_COPY])
            if (twin := by_opening.setdefault(opening, file.name)) != file.name:
                warnings.append(f"{file.name} begins with the rows of {twin}. Both were taken.")
        taken.append(Taken(blob.stamp.path, examined._replace(opening=()), remainder))
        if watermarks.limit_reached:
            break
    if not taken:
        raise SourceError(f"{source} has no rows. Add a query, a positive and a negative for each.")
    if (more := len(warnings) - _MOST_WARNINGS) > 1:
        warnings[_MOST_WARNINGS:] = [f"{source} has {more:,} more such warnings."]
    return taken, warnings


def _find_tables(
    recipe: TriplesOptions, source: str, options: RowOptions, survey: Survey
) -> tuple[str, list[Blob], RowOptions, Callable[[], TextsOfIds]]:
    """Give the root, the tables of rows, how those are read, and what indexes their ids' texts."""
    limits = Limits(max_member_size=sys.maxsize)  # A table is streamed, however large.
    kind = FileKind("table", partial(_is_table, options.released))
    listed = open_source(source, Schema(kind), SourceOptions(limits=limits))
    tables = {}
    for row in listed.rows(survey):
        if row.problem:  # Its rows could not be counted.
            raise SourceError(f"{row.where} in {source}: {row.problem}.")
        tables[row.id] = row.blobs[0]
    if not tables:
        raise SourceError(
            f"{source} holds no table.\n"
            "Give a file, or files whose names end in .tsv, .csv, .jsonl, .json or .parquet."
        )
    root, split, label = listed.root, recipe.split, redact(source)
    if not (options.released or options.ids) and (beir := find_beir(source, tables, split, survey)):
        options = options._replace(ids=True)
        queries, corpus = (
            [TableFile.of(root, blob) for blob in part] for part in (beir.queries, beir.corpus)
        )
        index_texts = partial(TextsOfIds, queries, corpus, options, survey.scratch)
        return root, beir.qrels, options, index_texts
    texts = {_identity(path) for path in (recipe.queries, recipe.collection) if path}
    paths = [
        path
        for path in tables
        if _identity(TableFile.of(root, tables[path]).stamp.path) not in texts
    ]
    # The first release knew no splits, and whoever gives a pattern has chosen already.
    if not options.released and (split or listed.kind != "pattern"):
        paths = files_of_split(label, paths, split, survey)
    index_texts = partial(_index_given_texts, recipe, options, survey.scratch)
    return root, [tables[path] for path in paths], options, index_texts


def _is_table(released: bool, name: str) -> bool:
    return bool(_RELEASED_NAME.search(name)) if released else names_table(name)


def _index_given_texts(recipe: TriplesOptions, options: RowOptions, scratch: str) -> TextsOfIds:
    queries, collection = (TableFile.at(str(path)) for path in (recipe.queries, recipe.collection))
    return TextsOfIds([queries], [collection], options, scratch)


def _identity(path: str) -> str:
    return path if is_url(path) else os.path.realpath(local_path(path))
