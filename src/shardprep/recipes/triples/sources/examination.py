"""Deciding how a source is read, and refusing it early if it cannot be."""

import re
from collections.abc import Sequence
from functools import partial
from statistics import fmean

from shardprep.errors import OptionError, SourceError
from shardprep.interface.limits import USUAL, Limits
from shardprep.media.tables.parquet import is_parquet
from shardprep.media.tables.tab_fields import looks_quoted
from shardprep.media.tables.text_file import TextFile, stamp_table
from shardprep.recipes.triples.sources.checking import Checker
from shardprep.recipes.triples.sources.first_lines import open_lines
from shardprep.recipes.triples.sources.id_index import IdIndex
from shardprep.recipes.triples.sources.marks import digest_rows
from shardprep.recipes.triples.sources.rows import RawRow, Rows, RowsBuilder
from shardprep.recipes.triples.sources.sniffing import (
    Request,
    commonest,
    sniff_lines,
    sniff_parquet,
)
from shardprep.recipes.triples.sources.source import TripleSource
from shardprep.recipes.triples.sources.tsv_form import is_header
from shardprep.recipes.triples.sources.values import ID_OPTIONS, are_numbers, describe

_LIKE_AN_ID = re.compile(rb"(?=.*\d)[\w.:/#-]{1,64}")


def examine(
    path: str,
    *,
    queries: str | None,
    collection: str | None,
    columns: Sequence[str] | None,
    nway: int | None,
    unquote: bool,
    encoding: str | None,
    scratch: str,
    limits: Limits = USUAL,
) -> TripleSource:
    """Sniffs the first rows, and indexes any queries and collection.

    A fault in a whole file is a `SourceError` or an `OptionError`. So is having no good row
    among the first thousand.
    """
    _check_options(queries, collection, columns)
    files = [stamp_table(file).path for file in (path, queries, collection) if file]
    request = Request(path, tuple(columns) if columns else None, nway, unquote, bool(queries))
    file = None
    if is_parquet(path):
        table, entries, warnings = sniff_parquet(request)
    else:
        file, lines = open_lines(
            TextFile(path, encoding, limits), partial(is_header, request.columns)
        )
        table, entries, warnings = sniff_lines(request, file, lines)
    if not entries:
        raise SourceError(f"{path} has no rows. Add a query, a positive and a negative for each.")
    place = f"{path} {'line' if file else 'row'}"
    raw = {line: row for line, row in entries if isinstance(row, RawRow)}

    indexes = None
    if queries and collection:
        indexes = (
            IdIndex(TextFile(queries, encoding, limits), "query", unquote, scratch),
            IdIndex(TextFile(collection, encoding, limits), "passage", unquote, scratch),
        )
        warnings += indexes[0].warnings + indexes[1].warnings
    else:
        numeric = [line for line, row in raw.items() if are_numbers(row.values)]
        if 2 * len(numeric) > len(raw):
            raise SourceError(f"{place} {numeric[0]}: the rows hold ids, not text; {ID_OPTIONS}.")

    nway = nway or commonest((len(row.values) - 1 for row in raw.values() if row.values[2:]), 2)
    with_scores = [row.scores is not None for row in raw.values()]
    # The first row breaks a tie.
    scored = 2 * sum(with_scores) + sum(with_scores[:1]) > len(with_scores)
    checker = Checker(nway, scored, indexes)
    builder = RowsBuilder(scored, len(entries))
    checker.add(entries, builder)
    first = builder.rows
    if not first.queries:
        line, reason = first.problems[0]
        others = " None of the first rows can be used." if len(entries) > 1 else ""
        raise SourceError(f"{place} {line}: {reason}.{others}{_show_ids(indexes or ())}")
    if not indexes:
        warnings += _doubt_texts(path, first)
    sizes = fmean(map(len, first.queries)), fmean(map(len, first.passages))
    streamed = bool(file and file.streamed)
    opening = digest_rows(first, nway)
    return TripleSource(nway, scored, streamed, files, warnings, *sizes, opening, table, checker)


def _check_options(
    queries: str | None, collection: str | None, columns: Sequence[str] | None
) -> None:
    if bool(queries) != bool(collection):
        given, missing = ("queries", "collection") if queries else ("collection", "queries")
        raise OptionError(f"--{given} needs --{missing} too. Pass both for id rows, or neither.")
    if columns and (len(columns) < 3 or len(set(columns)) < len(columns)):
        raise OptionError(
            f"--columns {','.join(columns)} needs three or more different names. "
            "Write it as --columns QUERY,POSITIVE,NEGATIVE."
        )


def _doubt_texts(path: str, first: Rows) -> list[str]:
    like_ids = list(filter(_LIKE_AN_ID.fullmatch, first.passages))
    if len(like_ids) < 0.9 * len(first.passages):
        return []
    return [
        f"{path}: passages such as {describe(like_ids[0])} look like ids, but are read as text. "
        f"If they are ids, {ID_OPTIONS}."
    ]


def _show_ids(indexes: Sequence[IdIndex]) -> str:
    """Shows ids that are spelled another way, and files that were swapped."""
    shown = [
        f" The first id in {index.file.name} is {describe(index.first_id)}." for index in indexes
    ]
    if any(looks_quoted(index.first_id) for index in indexes):
        shown.append(" To drop the quotes, pass --unquote.")
    return "".join(shown)
