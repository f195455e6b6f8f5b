"""Telling a file's form from its first rows."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from shardprep.errors import BadInputError, OptionError, SourceError
from shardprep.media.tables.columns import show_all
from shardprep.media.tables.json_rows import parse_json
from shardprep.media.tables.parquet import ParquetRows
from shardprep.media.tables.tab_fields import header_names, split_fields
from shardprep.media.tables.text_file import TextFile, stamp_table
from shardprep.recipes.triples.sources.first_lines import (
    SNIFFED_ROWS,
    FirstLine,
    json_lines,
    refuse_other_delimiters,
)
from shardprep.recipes.triples.sources.json_form import JsonForm
from shardprep.recipes.triples.sources.line_table import LineTable
from shardprep.recipes.triples.sources.names import Roles, find_roles, score_columns
from shardprep.recipes.triples.sources.parquet_table import ParquetTable
from shardprep.recipes.triples.sources.rows import Entry
from shardprep.recipes.triples.sources.tsv_form import TsvForm, find_header
from shardprep.recipes.triples.sources.values import ID_OPTIONS, are_numbers


class Request(NamedTuple):
    path: str
    columns: tuple[str, ...] | None
    nway: int | None
    unquote: bool
    ids: bool


class Sniffed(NamedTuple):
    table: LineTable | ParquetTable
    entries: list[Entry]  # The first rows.
    warnings: list[str]


def sniff_parquet(request: Request) -> Sniffed:
    stamp = stamp_table(request.path)
    file = ParquetRows(stamp)
    try:
        roles = find_roles(tuple(file.names), request.columns, request.ids)
    except BadInputError as error:
        raise SourceError(f"{request.path}: {error}.") from None
    table = ParquetTable(stamp, roles, file.count)
    warnings = _check_roles(request, roles, file.names)
    return Sniffed(table, table.entries(file, 0, SNIFFED_ROWS), warnings)


def sniff_lines(request: Request, file: TextFile, lines: list[FirstLine]) -> Sniffed:
    form: TsvForm | JsonForm
    if rows := json_lines(lines):
        form, warnings = JsonForm(file, request.columns, request.ids), _check_json(request, rows)
    else:
        form, rows, warnings = _sniff_tsv(request, file, lines)
    above = lines[: len(lines) - len(rows)]
    body = above[-1].stop if above else 0
    steps = zip(rows, pairwise([body, *(row.stop for row in rows)]), strict=True)
    longest = file.limits.max_line_length
    sizes = [stop - start for row, (start, stop) in steps if len(row.text) <= longest]
    row_size = max(sum(sizes) / max(len(sizes), 1), 1)
    table = LineTable(form, body, row_size, [row.stop for row in rows if row.text != form.header])
    return Sniffed(table, table.entries((row.number, row.text) for row in rows), warnings)


def commonest(counts: Iterable[int], default: int) -> int:
    """Of equally common counts the smallest, to which the others can be cut."""
    tally = Counter(counts)
    return min(tally, key=lambda count: (-tally[count], count), default=default)


def _sniff_tsv(
    request: Request, file: TextFile, lines: list[FirstLine]
) -> tuple[TsvForm, list[FirstLine], list[str]]:
    path = request.path
    refuse_other_delimiters(path, lines)
    if not (found := find_header(path, lines, request.columns, request.ids)):
        if request.columns:
            raise OptionError(
                f"{path} line {lines[0].number}: --columns needs a header with "
                f"{show_all(request.columns)}, but found {show_all(header_names(lines[0].text))}. "
                "Add a header, or leave the option out."
            )
        return TsvForm(file, request.unquote, _width(request, lines)), lines, []
    header, roles = found
    _check_roles(request, roles, [])
    names = header_names(header.text)
    order = tuple(map(names.index, (roles.query, *roles.passages)))
    unused = [name for index, name in enumerate(names) if name and index not in order]
    warnings = [f"{path}: the columns {show_all(unused)} are not used."]
    in_order = order == tuple(range(len(names)))
    form = TsvForm(file, request.unquote, len(names), None if in_order else order, header.text)
    return (
        form,
        lines[lines.index(header) + 1 :],
        warnings if unused and not request.columns else [],
    )


def _width(request: Request, lines: list[FirstLine]) -> int:
    rows = [split_fields(line.text, request.unquote) for line in lines]
    usual = commonest((len(row) for row in rows if len(row) > 2), 3)
    # In rows of text, a fourth field may well be a label, so only the user can call it a negative.
    are_ids = request.ids or all(map(are_numbers, rows))
    filled = usual - (usual > 3 and not any(row[-1] for row in rows))
    width = 1 + request.nway if request.nway else filled if are_ids else 3
    fitting = sum(len(row) == width for row in rows)
    typical = [line for line, row in zip(lines, rows, strict=True) if len(row) == usual]
    if usual != width and len(typical) > 10 * fitting:
        if not typical[0].text.split(b"\t")[-1]:
            cure = "Remove the tabs at the ends of the lines"
        elif len(split_fields(typical[0].text, True)) == width:
            cure = "If the tabs between quotes are text, pass --unquote"
        else:
            cure = f"If all but the first are passages, pass --nway {usual - 1}"
        raise SourceError(
            f"{request.path} line {typical[0].number}: expected {width} tab-separated fields, but "
            f"found {usual}, as on most lines. {cure}. To choose among the fields, add a header "
            "that names query, positive and negative."
        )
    return width


def _check_json(request: Request, rows: list[FirstLine]) -> list[str]:
    for row in rows:
        with suppress(BadInputError, UnicodeDecodeError):
            value = parse_json(row.text.decode())
            if type(value) is dict:
                roles = find_roles(tuple(value), request.columns, request.ids)
                return _check_roles(request, roles, list(value))
            if type(value) is list and request.columns:
                raise OptionError(
                    f"{request.path} line {row.number}: the rows are arrays, so they have no "
                    "names for --columns. Leave the option out."
                )
    return []


def _check_roles(request: Request, roles: Roles, names: list[str]) -> list[str]:
    if roles.are_ids and not request.ids:
        shown = show_all([roles.query, *roles.passages])
        raise SourceError(f"{request.path}: the columns {shown} hold ids; {ID_OPTIONS}.")
    if not roles.scores and (unused := score_columns(names)):
        return [
            f"{request.path}: {show_all(unused)} is not used, as it scores other passages than "
            "--columns names."
        ]
    return []
