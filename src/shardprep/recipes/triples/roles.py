"""Which values of a table's rows are the query, the passages and the scores.

Named columns get their roles by their names, and fields without a header by their order.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

from shardprep.errors import BadInputError, OptionError, SourceError
from shardprep.interface.limits import Limits
from shardprep.recipes.triples.options import TriplesOptions
from shardprep.sources.tables import FIRST_ROWS, FirstLine, TableFile, TextTable, open_table
from shardprep.sources.tables.columns import show, show_all, spelling
from shardprep.sources.tables.delimited import QUOTE, checked_fields, looks_quoted, split_fields
from shardprep.sources.tables.headers import header_names
from shardprep.sources.tables.jsonl import parse_json
from shardprep.sources.tables.parquet import NOT_UTF8, ColumnarFile
from shardprep.sources.tables.ranges import TextFile
from shardprep.sources.tables.spans import LineFormat, LineTable, ParquetTable, ParsedRow, SpanTable

ID_OPTIONS = "pass --queries and --collection with the files that hold their texts"

_NOUN = "(?:passage|doc|document|text|context|ctx)"
_QUERY = "(?:query|anchor|question|q)"
_POSITIVE = r"(?:positive|pos)"
_NEGATIVE = r"(?:hard)?(?:negative|neg)"
_LABEL = "score|labels?"
_ID = f"(?:{_NOUN}|p|d)?ids?"
# For each role, its spellings as text and as ids. A group is the column's place among its kind.
_ROLES = {
    "query": (f"{_QUERY}(?:text)?", f"{_QUERY}id"),
    "positive": (rf"{_POSITIVE}{_NOUN}?s?(\d*)", rf"{_POSITIVE}{_ID}(\d*)|pid(?:\+|pos)"),
    "negative": (rf"{_NEGATIVE}{_NOUN}?s?(\d*)", rf"{_NEGATIVE}{_ID}(\d*)|pid(?:-|neg)"),
    "passages": (f"{_NOUN}s", f"(?:{_NOUN}|p)ids"),
}
_UNSPECIFIC = re.compile(rf"{_QUERY}(?:id)?|(?:{_NOUN}(?:id)?|sentence|sent|[pd]id|hardneg)\d?")
_CURE = "name the columns with --columns QUERY,POSITIVE,NEGATIVE"
_NUMBER = re.compile(rb' *"?[-+]?\d+(\.0+)?"? *')
_LONGEST_NAME = 32
_USUAL_INITIALS = b'qapnh"# '  # Of the names of roles, and of what may stand before them.


class RowOptions(NamedTuple):
    """These are the options that say how rows are read."""

    queries: str | None
    collection: str | None
    columns: tuple[str, ...] | None
    nway: int | None
    unquote: bool
    encoding: str | None
    limits: Limits

    @classmethod
    def of(cls, recipe: TriplesOptions) -> "RowOptions":
        """Take a recipe's options, or raise `OptionError` if no source could work with them."""
        queries, collection = recipe.queries, recipe.collection
        if bool(queries) != bool(collection):
            given, missing = ("queries", "collection") if queries else ("collection", "queries")
            raise OptionError(
                f"--{given} needs --{missing} too. Pass both for id rows, or neither."
            )
        columns = tuple(recipe.columns) if recipe.columns else None
        if columns and (len(columns) < 3 or len(set(columns)) < len(columns)):
            raise OptionError(
                f"--columns {','.join(columns)} needs three or more different names. "
                "Write it as --columns QUERY,POSITIVE,NEGATIVE."
            )
        limits = Limits.of(recipe)
        return cls(
            queries, collection, columns, recipe.nway, recipe.unquote, recipe.encoding, limits
        )

    @property
    def ids(self) -> bool:
        return bool(self.queries)


class RawRow(NamedTuple):
    """A row as its file gives it, still unchecked.

    A Parquet file's watermark digests the `repr` of its rows, so the names here must not change.
    """

    values: list[Any]  # The query, then the passages: texts or ids.
    scores: list[Any] | None = None
    quoted: bool = False


class OpenedTable(NamedTuple):
    table: SpanTable
    first_rows: list[ParsedRow]
    first_ends: Sequence[int]  # Where each of those ends.
    warnings: list[str]


def open_triples(stored: TableFile, options: RowOptions) -> OpenedTable:
    """Settle from a table's first rows how each of its rows becomes a `RawRow`.

    If they do not settle it, that is a `SourceError` or an `OptionError`.
    """
    is_header = partial(_is_header, options.columns)
    opened = open_table(stored, options.encoding, options.limits, is_header)
    if isinstance(opened, ColumnarFile):
        return _open_parquet(stored, opened, options)
    if rows := opened.json_lines:
        line_format = LineFormat(
            partial(_parse_json_row, opened.file, options.columns, options.ids)
        )
        warnings = _check_json(opened.file, rows, options)
    else:
        tsv, rows, warnings = _settle_tsv(opened, options)
        line_format = LineFormat(tsv.parse, tsv.header, tsv, None if tsv.order else tsv.width)
    table = LineTable.starting_with(rows, opened, line_format)
    first_rows = table.parse_lines((row.number, row.text) for row in rows)
    ends = [row.stop for row in rows if row.text != line_format.header]
    return OpenedTable(table, first_rows, ends, warnings)


def commonest(counts: Iterable[int], default: int) -> int:
    """Give the commonest count. Of several, give the smallest, to which the others can be cut."""
    tally = Counter(counts)
    return min(tally, key=lambda count: (-tally[count], count), default=default)


def are_numbers(values: Sequence[Any]) -> bool:
    for value in values:
        if type(value) is str:
            value = value[:64].encode()
        if not (_NUMBER.fullmatch(value) if type(value) is bytes else type(value) in (int, float)):
            return False
    return True


# The names of columns


class _Roles(NamedTuple):
    """This says which columns have which role, by their names as they are written."""

    query: str
    positive: str | None  # None if the one column in `others` lists the positive too.
    others: tuple[str, ...]
    scores: tuple[str, ...]  # No column, one for all, or the positives' and the negatives'.
    are_ids: bool = False

    @property
    def passages(self) -> tuple[str, ...]:
        return self.others if self.positive is None else (self.positive, *self.others)


@lru_cache(maxsize=256)
def _find_roles(names: tuple[str, ...], chosen: tuple[str, ...] | None, ids: bool) -> _Roles:
    """Give roles to the columns, or raise `BadInputError` if their names do not settle them."""
    if chosen is None:
        return _usual_roles(names, ids)
    query, positive, *others = (_named(name, names) for name in chosen)
    roles = _Roles(query, positive, tuple(others), _score_columns(names))
    try:
        # Scores are in the order of the usual columns, and would be wrong for any others.
        same = _usual_roles(names, ids).passages == roles.passages
    except BadInputError:
        same = True
    return roles if same else roles._replace(scores=())


def _usual_roles(names: tuple[str, ...], ids: bool) -> _Roles:
    found: dict[str, list[str]] = {}
    are_ids = True
    for role, (text_pattern, id_pattern) in _ROLES.items():
        as_text, as_ids = _matching(text_pattern, names), _matching(id_pattern, names)
        found[role] = (as_ids or as_text) if ids else (as_text or as_ids)
        are_ids = are_ids and not as_text
    queries, positives, negatives, passages = found.values()
    if len(queries) > 1:
        raise BadInputError(f"the query could be any of {show_all(queries)}; {_CURE}")
    if len(positives) > 1 and not _place(positives[1]):
        raise BadInputError(f"the positive could be any of {show_all(positives)}; {_CURE}")
    if queries and positives and negatives:
        return _Roles(queries[0], positives[0], tuple(negatives), _score_columns(names), are_ids)
    if queries and len(passages) == 1 and not positives and not negatives:
        return _Roles(queries[0], None, tuple(passages), _score_columns(names), are_ids)
    missing = next(role for role, written in found.items() if not written)
    raise BadInputError(f"the {missing} is not among {show_all(names) or 'no columns'}; {_CURE}")


def _score_columns(names: Sequence[str]) -> tuple[str, ...]:
    if both := _matching("scores", names):
        return (both[0],)
    positive, negative = (_matching(f"{role}scores?", names) for role in (_POSITIVE, _NEGATIVE))
    return (
        (positive[0], negative[0]) if positive and negative else tuple(_matching(_LABEL, names)[:1])
    )


@lru_cache(maxsize=256)
def _is_label(name: str) -> bool:
    """Such a column has scores only if it lists one for each passage; it may be a margin."""
    return bool(_matching(_LABEL, [name]))


def _are_unspecific(names: Sequence[str]) -> bool:
    """Tell whether these are a header, but one like `query, doc1, doc2` that has only an order."""
    return len(names) > 2 and all(_UNSPECIFIC.fullmatch(spelling(name)) for name in names)


def _is_header(columns: tuple[str, ...] | None, fields: list[str]) -> bool:
    return _has_names(fields, columns) or _are_unspecific(fields)


def _has_names(fields: list[str], columns: tuple[str, ...] | None) -> bool:
    chosen = set(map(spelling, columns or ()))
    return sum(_names_a_role(field) or spelling(field) in chosen for field in fields) > 1


def _names_a_role(name: str) -> bool:
    return any(_matching(pattern, [name]) for pair in _ROLES.values() for pattern in pair)


def _matching(pattern: str, names: Sequence[str]) -> list[str]:
    return sorted((name for name in names if re.fullmatch(pattern, spelling(name))), key=_place)


def _place(name: str) -> int:
    digits = re.search(r"\d{1,9}$", name.strip())
    return int(digits[0]) + 1 if digits else 0


def _named(wanted: str, names: tuple[str, ...]) -> str:
    if wanted in names:
        return wanted
    for name in names:
        if spelling(name) == spelling(wanted):
            return name
    raise BadInputError(f"--columns names {show(wanted)}, which is not among {show_all(names)}")


def _check_roles(name: str, roles: _Roles, names: list[str], options: RowOptions) -> list[str]:
    """Refuse columns of ids that have no texts to refer to, and warn of scores that go unused."""
    if roles.are_ids and not options.ids:
        shown = show_all([roles.query, *roles.passages])
        raise SourceError(f"{name}: the columns {shown} hold ids; {ID_OPTIONS}.")
    if not roles.scores and (unused := _score_columns(names)):
        return [
            f"{name}: {show_all(unused)} is not used, as it scores other passages than "
            "--columns names."
        ]
    return []


# TSV, and CSV that is seen as TSV


@dataclass(frozen=True)
class _TsvRows:
    """Parses the lines of TSV, and is the `HeaderWatch` for its later headers."""

    file: TextFile
    unquote: bool
    width: int
    order: tuple[int, ...] | None = None  # The fields that are used, unless all are, in order.
    header: bytes | None = None

    def parse(self, line: bytes) -> RawRow:
        fields = checked_fields(self.file, line, self.unquote)
        if len(fields) != self.width:
            reason = f"expected {self.width} tab-separated fields, found {len(fields)}"
            if len(split_fields(line, True)) == self.width:
                reason += "; if the tabs between quotes are text, pass --unquote"
            raise BadInputError(reason)
        if self.order:
            fields = [fields[index] for index in self.order]
        quoted = not self.unquote and QUOTE in line and any(map(looks_quoted, fields))
        return RawRow(fields, None, quoted)

    @cached_property
    def longest(self) -> int:
        return len(self.header or b"") + _LONGEST_NAME * self.width

    @cached_property
    def initials(self) -> bytes:
        own = bytes(name.encode()[0] for name in self._used_names if name)
        return _USUAL_INITIALS + _USUAL_INITIALS.upper() + own + own.upper()

    def differs(self, line: bytes) -> bool:
        if len(line) > self.longest or not self._query_name.search(line):
            return False
        names = header_names(line)
        order = self._order_in(names)
        return order is not None and (order, len(names)) != (self._used, self.width)

    @cached_property
    def _used(self) -> tuple[int, ...]:
        return self.order or tuple(range(self.width))

    @cached_property
    def _used_names(self) -> list[str]:
        names = header_names(self.header) if self.header else []
        return [spelling(names[at]) for at in self._used] if names else []

    @cached_property
    def _query_name(self) -> re.Pattern[bytes]:
        """This is a quick test for a header, which nearly every row fails."""
        names = [f"{_QUERY}(?:[ _-]*(?:text|id))?"]
        if self.header:
            written = header_names(self.header)[self._used[0]]
            names += [re.escape(written), "[ _-]*".join(map(re.escape, self._used_names[0]))]
        return re.compile(rf'(?i)(?<![^\t"# ])(?:{"|".join(names)})[" ]*(?![^\t])'.encode())

    def _order_in(self, names: list[str]) -> tuple[int, ...] | None:
        spelled = list(map(spelling, names))
        if self._used_names and set(self._used_names) <= set(spelled):
            return tuple(map(spelled.index, self._used_names))
        with suppress(BadInputError):
            roles = _find_roles(tuple(names), None, False)
            return tuple(map(names.index, (roles.query, *roles.passages)))
        return None


def _settle_tsv(
    table: TextTable, options: RowOptions
) -> tuple[_TsvRows, list[FirstLine], list[str]]:
    """Give the parser, those of the first lines that are rows, and any warnings."""
    file, lines, _ = table
    if not (found := _recognise_header(table, options)):
        if options.columns:
            raise OptionError(
                f"{file.name} line {lines[0].number}: --columns needs a header with "
                f"{show_all(options.columns)}, but found {show_all(header_names(lines[0].text))}. "
                "Add a header, or leave the option out."
            )
        return _TsvRows(file, options.unquote, _width(file.name, lines, options)), lines, []
    header, roles = found
    _check_roles(file.name, roles, [], options)
    names = header_names(header.text)
    order = tuple(map(names.index, (roles.query, *roles.passages)))
    in_order = order == tuple(range(len(names)))
    tsv = _TsvRows(file, options.unquote, len(names), None if in_order else order, header.text)
    unused = [name for index, name in enumerate(names) if name and index not in order]
    warnings = []
    if unused and not options.columns:
        warnings.append(f"{file.name}: the columns {show_all(unused)} are not used.")
    return tsv, lines[lines.index(header) + 1 :], warnings


def _recognise_header(table: TextTable, options: RowOptions) -> tuple[FirstLine, _Roles] | None:
    columns = options.columns
    for line, names in table.header_candidates():
        place = f"{table.file.name} line {line.number}"
        try:
            roles = _find_roles(tuple(names), columns, options.ids)
        except BadInputError as error:
            # Rows can read "query 1, positive 1, negative 1"; then so does the next one.
            below = next((other for other in table.lines if other.number > line.number), line)
            names_below = header_names(below.text)
            if columns is None and _are_unspecific(names) and len(set(names)) == len(names):
                if not _are_unspecific(names_below):
                    return line, _Roles(names[0], names[1], tuple(names[2:]), ())
            elif _has_names(names, columns) and not _has_names(names_below, columns):
                raise SourceError(f"{place}: in the header, {error}.") from None
        else:
            for name in (roles.query, *roles.passages):
                if names.count(name) > 1:
                    raise SourceError(
                        f"{place}: two columns are named {show(name)}. "
                        "Rename one; negatives can be negative_1, negative_2 and so on."
                    )
            return line, roles
    return None


def _width(name: str, lines: list[FirstLine], options: RowOptions) -> int:
    """Settle how many fields a row has where no header says so."""
    rows = [split_fields(line.text, options.unquote) for line in lines]
    usual = commonest((len(row) for row in rows if len(row) > 2), 3)
    # In rows of text, a fourth field may well be a label, so only the user can call it a negative.
    are_ids = options.ids or all(map(are_numbers, rows))
    filled = usual - (usual > 3 and not any(row[-1] for row in rows))
    width = 1 + options.nway if options.nway else filled if are_ids else 3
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
            f"{name} line {typical[0].number}: expected {width} tab-separated fields, but "
            f"found {usual}, as on most lines. {cure}. To choose among the fields, add a header "
            "that names query, positive and negative."
        )
    return width


# JSON and Parquet


def _check_json(file: TextFile, rows: list[FirstLine], options: RowOptions) -> list[str]:
    for row in rows:
        with suppress(BadInputError, UnicodeDecodeError):
            value = parse_json(row.text.decode())
            if type(value) is dict:
                roles = _find_roles(tuple(value), options.columns, options.ids)
                return _check_roles(file.name, roles, list(value), options)
            if type(value) is list and options.columns:
                raise OptionError(
                    f"{file.name} {file.place_word} {row.number}: the rows are arrays, so they "
                    "have no names for --columns. Leave the option out."
                )
    return []


def _parse_json_row(
    file: TextFile, columns: tuple[str, ...] | None, ids: bool, line: bytes
) -> RawRow:
    value = parse_json(file.decode(line), file.limits)
    if type(value) is dict:
        return _object_row(value, _find_roles(tuple(value), columns, ids))
    if type(value) is not list or not value:
        raise BadInputError(f"expected a JSON object or array with a query, found {show(value)}")
    return _array_row(value)


def _open_parquet(stored: TableFile, file: ColumnarFile, options: RowOptions) -> OpenedTable:
    try:
        roles = _find_roles(tuple(file.names), options.columns, options.ids)
    except BadInputError as error:
        raise SourceError(f"{stored.name}: {error}.") from None
    warnings = _check_roles(stored.name, roles, file.names, options)
    columns = [*dict.fromkeys([roles.query, *roles.passages, *roles.scores])]
    table = ParquetTable(stored, file.count, columns, partial(_parse_parquet_row, roles))
    first_rows = table.parse_rows(file, 0, FIRST_ROWS)
    return OpenedTable(table, first_rows, range(1, len(first_rows) + 1), warnings)


def _parse_parquet_row(roles: _Roles, row: dict[str, Any]) -> RawRow:
    values, scores, _ = _object_row(row, roles)
    try:
        # Some writers store strings as plain binary, which nothing has checked.
        return RawRow(
            [value.decode() if type(value) is bytes else value for value in values], scores
        )
    except UnicodeDecodeError:
        raise BadInputError(NOT_UTF8) from None


def _object_row(row: dict[str, Any], roles: _Roles) -> RawRow:
    others = [value for name in roles.others for value in _listed(row[name])]
    written = len(others)
    while others and others[-1] is None:  # How a table with fixed columns holds a shorter row.
        others.pop()
    positives = [] if roles.positive is None else _listed(row[roles.positive]) or [None]
    values = [row[roles.query], *positives[:1], *others]
    given = [[] if row[name] is None else _listed(row[name]) for name in roles.scores]
    if not any(given) or (_is_label(roles.scores[0]) and len(given[0]) != len(values) - 1):
        return RawRow(values)
    if len(given) == 1:
        # One list may score every positive, or only the one that is used.
        scored = len(positives) if len(given[0]) == len(positives) + written else len(positives[:1])
        given = [given[0][:scored], given[0][scored:]]
    elif len(given[0]) != len(positives):
        raise BadInputError(f"{len(given[0])} scores for {len(positives)} positives")
    scores = given[0][:1] + given[1]
    if len(given[1]) not in (written, len(others)):
        raise BadInputError(f"{len(scores)} scores for {len(values) - 1} passages")
    return RawRow(values, scores)


def _array_row(values: list[Any]) -> RawRow:
    if len(values) < 2 or type(values[1]) is not list:
        return RawRow(values)
    pairs = values[1:]
    for pair in pairs:
        if type(pair) is not list or len(pair) != 2:
            raise BadInputError(f"expected [passage, score], found {show(pair)}")
    return RawRow([values[0], *(pair[0] for pair in pairs)], [pair[1] for pair in pairs])


def _listed(value: Any) -> list[Any]:
    return value if type(value) is list else [value]
