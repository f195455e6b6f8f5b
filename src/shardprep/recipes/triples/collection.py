"""The texts that rows of ids refer to. A line of their files has an id, a text, maybe a title."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import Any

from shardprep.errors import BadInputError, SourceError
from shardprep.recipes.triples.parsing import unused_columns
from shardprep.recipes.triples.roles import RowOptions, commonest, is_label
from shardprep.sources.tables import FIRST_ROWS, FirstLine, TableFile, TextTable, open_table
from shardprep.sources.tables.columns import as_id, as_text, show, show_all, spelling
from shardprep.sources.tables.delimited import (
    CR,
    LF,
    QUOTE,
    TAB,
    CsvAsTsv,
    checked_fields,
    looks_quoted,
    split_fields,
)
from shardprep.sources.tables.join import KeyedLines, OffsetIndex
from shardprep.sources.tables.jsonl import parse_json
from shardprep.sources.tables.parquet import ColumnarFile
from shardprep.sources.tables.ranges import RewrittenFile, TextFile

# For each kind of file, the names of its id, text and title, the likeliest first.
_NAMES = {
    "query": ("qid queryid questionid id _id", "query question text querytext anchor", ""),
    "passage": (
        "pid passageid docid documentid corpusid id _id docno",
        "passage text contents content document doc body passagetext",
        "title",
    ),
}
_JSON_MEMBER = re.compile(rb'"([\w -]+)"\s*:\s*(?:"([^"\\]*)"|(-?\d+)(?=\s*[,}]))')
_JOINT = b" | "
_ADDRESS = re.compile(rb"\S*/\S*|www\.\S+")


class TextsOfIds:
    """Indexes `--queries` and `--collection`. It can be pickled, and holds none of their texts."""

    def __init__(
        self,
        queries: Sequence[TableFile],
        collection: Sequence[TableFile],
        options: RowOptions,
        scratch: str,
    ) -> None:
        self.warnings: list[str] = []
        self._first_ids: list[tuple[str, bytes]] = []
        self.queries = self._index(queries, "query", options, scratch)
        self.passages = self._index(collection, "passage", options, scratch)
        self.files = [*queries, *collection]

    def use_scratch(self, scratch: str) -> None:
        """Keep any plain copies in this folder, as a worker's machine may lack the scan's."""
        self.queries.access.scratch = self.passages.access.scratch = scratch

    def show_first_ids(self) -> str:
        """Give sentences that reveal ids that are spelled another way, and swapped files."""
        shown = [f" The first id in {name} is {show(key)}." for name, key in self._first_ids]
        if any(looks_quoted(key) for _, key in self._first_ids):
            shown.append(" To drop the quotes, pass --unquote.")
        return "".join(shown)

    def _index(
        self, files: Sequence[TableFile], kind: str, options: RowOptions, scratch: str
    ) -> OffsetIndex:
        table, warnings = _open(files, kind, options)
        form: KeyedLines
        if table.json_lines:
            form = _JsonTexts(table.file, kind, options.released)
            skipped = table.json_lines[0].number - 1
            warnings += _unused_members(table, kind)
        else:
            form, skipped, warnings = _settle_tsv(table, kind, options)
        self.warnings += warnings
        self._first_ids.append((table.file.name, _first_id(table, form, skipped, kind)))
        index = OffsetIndex(table.file, form, skipped, kind, scratch)
        self.warnings += index.warnings
        return index


def _open(
    files: Sequence[TableFile], kind: str, options: RowOptions
) -> tuple[TextTable, list[str]]:
    """Open one text file, or any number of Parquet files as one."""
    opened = open_table(
        files[0], options.encoding, options.limits, partial(_names_id_and_text, kind)
    )
    if isinstance(opened, TextTable):
        if files[1:]:
            raise SourceError(
                f"{files[0].name} and {files[1].name} both hold texts by id. Join them, and pass "
                "the qrels with --queries and --collection."
            )
        opened.file.streamed |= bool(files[0].member)  # A tar's member needs a plain copy too.
        return opened, []
    file = _ParquetAsLines(files, kind, options)
    top = enumerate(islice(file.lines(), FIRST_ROWS), 1)
    if not (lines := [FirstLine(number, stop, text) for number, (stop, text) in top]):
        raise SourceError(f"{file.name} has no rows. Give a file with an id and a text in each.")
    used = _find(tuple(opened.names), kind)
    others = [name for name in opened.names if name not in used]
    filled = _filled_members(opened.read(0, FIRST_ROWS, others)) if others else []
    return TextTable(file, lines, lines), unused_columns(file.name, filled)


class _ParquetAsLines(RewrittenFile):
    """Sees the ids, texts and titles of Parquet files as JSONL, whose rows have offsets."""

    place_word = "row"

    def __init__(self, files: Sequence[TableFile], kind: str, options: RowOptions) -> None:
        self.stored, self.name = (
            files[0],
            files[0].name + " and the files after it" * bool(files[1:]),
        )
        self.encoding, self.limits = None, options.limits
        self.streamed = self._transcoded = True
        self._files, self._kind = files, kind

    def _rewritten(self) -> Iterator[bytes]:
        for stored in self._files:
            file = open_table(stored, None, self.limits, bool)
            if not isinstance(file, ColumnarFile) or not _names_id_and_text(self._kind, file.names):
                raise SourceError(
                    f"{stored.name} is not Parquet with an id and a text. "
                    'Name those columns "id" and "text".'
                )
            used = [name for name in _find(tuple(file.names), self._kind) if name]
            for start in range(0, file.count, FIRST_ROWS):
                for row in file.read(start, start + FIRST_ROWS, used):
                    line = json.dumps(row, ensure_ascii=False, default=_binary_text) + "\n"
                    yield line.encode("utf-8", "surrogatepass")


def _binary_text(value: Any) -> str | None:
    return value.decode(errors="surrogateescape") if type(value) is bytes else None


def _unused_members(table: TextTable, kind: str) -> list[str]:
    rows = []
    for line in table.json_lines:
        with suppress(BadInputError, UnicodeDecodeError):
            if type(row := parse_json(line.text.decode())) is dict:
                used = _find(tuple(row), kind)
                rows.append({name: row[name] for name in row if name not in used})
    return unused_columns(table.file.name, _filled_members(rows))


def _filled_members(rows: Sequence[Any]) -> list[str]:
    """Name the members that hold something. BEIR's files have an empty `metadata` as a rule."""
    objects = (row for row in rows if type(row) is dict)
    return [*dict.fromkeys(name for row in objects for name in row if row[name])]


def passage_id(passage: dict[str, Any]) -> bytes:
    """Give the id of a passage that is an object, or raise `BadInputError`."""
    return _id_of(passage, "passage")


def passage_text(passage: dict[str, Any]) -> bytes:
    """Give the text of a passage that is an object, below its title, or raise `BadInputError`."""
    return _text_of(passage, "passage", False)


def _id_of(row: dict[Any, Any], kind: str) -> bytes:
    try:
        return as_id(row.get(_find(tuple(row), kind)[0]))
    except BadInputError as error:
        raise BadInputError(f"the id {error}") from None


def _text_of(row: dict[Any, Any], kind: str, released: bool) -> bytes:
    _, text, title = map(row.get, _find(tuple(row), kind))
    if title and not released and (text is None or (type(text) is str and not text.strip())):
        text, title = title, None
    name = "text"
    try:
        text = as_text(text)
        name = "title"
        return text if title in (None, "") else as_text(title) + _JOINT + text
    except BadInputError as error:
        raise BadInputError(f"the {name} {error}") from None


def _first_id(table: TextTable, form: KeyedLines, skipped: int, kind: str) -> bytes:
    """Give the id of the first good line, or refuse a file that starts without one."""
    file, problems = table.file, []
    for line in table.lines:
        if line.number > skipped:
            try:
                return form.parse(line.text)[0]
            except BadInputError as error:
                problems.append(f"{file.name} {file.place_word} {line.number}: {error}")
    ids, texts = (show_all(names.split()) for names in _NAMES[kind][:2])
    raise SourceError(
        f"{problems[0] if problems else f'{file.name} has no rows'}. Each line needs an id and a "
        f"text: with a tab between them, or in JSON under one of {ids} and one of {texts}."
    )


@dataclass(frozen=True)
class _TsvTexts:
    """These are the `KeyedLines` of TSV."""

    file: TextFile
    unquote: bool
    released: bool
    id_at: int
    text_at: int
    title_at: int | None
    header: bytes | None = None
    width: int | None = None  # Without a header, later fields are ignored.

    def id_of(self, line: bytes) -> bytes | None:
        if self.id_at == 0 and line[:1] != b'"':
            return line[: max(line.find(TAB), 0)].strip() or None
        fields = split_fields(line, self.unquote)
        return fields[self.id_at].strip() or None if self.id_at < len(fields) else None

    def plain_text(self, key: bytes, line: bytes) -> bytes | None:
        """Take a short cut if the line has just this id and an ordinary text."""
        written, _, text = line[:-1].partition(b"\t")
        if written != key or not text or self.width not in (None, 2) or self.id_at or TAB in text:
            return None
        if line[-1] != LF or text[-1] in (CR, QUOTE) or key[0] == QUOTE:
            return None
        try:
            return text if text.isascii() or text.decode() else None
        except UnicodeDecodeError:
            return None

    def parse(self, line: bytes) -> tuple[bytes, bytes, bool]:
        fields = checked_fields(self.file, line, self.unquote)
        count = len(fields)
        if self.width and count != self.width and not count == self.title_at == self.width - 1:
            raise BadInputError(f"expected {self.width} tab-separated fields, found {count}")
        if count < 2:
            raise BadInputError("no tab follows the id")
        text = fields[self.text_at]
        title = (
            fields[self.title_at] if self.title_at is not None and self.title_at < count else None
        )
        if title and not self.released and not text.strip():
            text = title
        elif not text:
            raise BadInputError("the text is empty")
        elif title is not None:
            text = title + _JOINT + text  # Even an empty title is joined, as ColBERT does.
        quoted = not self.unquote and QUOTE in line and split_fields(line, True) != fields
        return fields[self.id_at].strip(), text, quoted


class _CsvTexts(_TsvTexts):
    def id_of(self, line: bytes) -> bytes | None:
        return CsvAsTsv.restore(super().id_of(line) or b"").strip() or None


@dataclass(frozen=True)
class _JsonTexts:
    """These are the `KeyedLines` of JSON."""

    file: TextFile
    kind: str
    released: bool
    header = None

    def plain_text(self, key: bytes, line: bytes) -> None:
        """JSON has no short cut."""

    def id_of(self, line: bytes) -> bytes | None:
        try:
            return _id_of(self._object(line), self.kind)
        except BadInputError:
            # The id of a broken line lets the rows that use it say what is wrong.
            members = {m[1].decode(): m[2] or m[3] for m in _JSON_MEMBER.finditer(line)}
            return members.get(_find(tuple(members), self.kind)[0] or "")

    def parse(self, line: bytes) -> tuple[bytes, bytes, bool]:
        row = self._object(line)
        return _id_of(row, self.kind), _text_of(row, self.kind, self.released), False

    def _object(self, line: bytes) -> dict[Any, Any]:
        if type(row := parse_json(self.file.decode(line), self.file.limits)) is not dict:
            raise BadInputError("expected a JSON object")
        return row


def _settle_tsv(
    table: TextTable, kind: str, options: RowOptions
) -> tuple[_TsvTexts, int, list[str]]:
    """Give the lines' form, how many lines at the top are not rows, and any warnings."""
    file, lines, _ = table
    form_class = _CsvTexts if isinstance(file, CsvAsTsv) else _TsvTexts
    make_form = partial(form_class, file, options.unquote, options.released)
    header, above = [], 0
    for line, names in table.header_candidates():
        key, text, title = used = _find(tuple(names), kind)
        if key is not None and text is not None:
            places = names.index(key), names.index(text), names.index(title) if title else None
            unused = unused_columns(
                file.name, [name for name in names if name and name not in used]
            )
            return make_form(*places, line.text, len(names)), line.number, unused
        if key == names[0] and names[1:]:
            header, above = names, line.number
            break
        if TAB in line.text.strip() and line is not lines[0]:
            break
    rows = [split_fields(line.text, options.unquote) for line in lines if line.number > above]
    width = commonest(map(len, rows), 2)
    text_at, title_at = 1, 2 if kind == "passage" else None
    if width > 2 and not options.released:
        text_at, title_at = _text_and_title(file.name, [r for r in rows if len(r) == width], kind)
    form = make_form(0, text_at, title_at, None, width if text_at > 1 else None)
    doubts = []
    if header[text_at:]:
        doubts.append(f'no column is named "text", so {show(header[text_at])} is read as the text.')
    elif title_at == 2 and all(row[2:3] == [b""] for row in rows):
        doubts.append(
            'the third field is an empty title, so passages start with " | " as in ColBERT. '
            "To avoid that, remove the tabs after the texts."
        )
    for at in range(1, width):
        filled = (row[at] for row in rows if len(row) == width and row[at])
        if at not in (text_at, title_at) and (example := next(filled, None)):
            doubts.append(f"field {at + 1}, such as {show(example)}, is not used.")
    place = f"{file.name} line {above}" if header else file.name
    return form, above, [f"{place}: {doubt}" for doubt in doubts]


def _text_and_title(name: str, rows: list[list[bytes]], kind: str) -> tuple[int, int | None]:
    """Find the text and the title among fields without names, or refuse if that is in doubt.

    ColBERT has `id, text, title`, and MS MARCO's documents have `id, url, title, body`.
    """
    columns = list(zip(*rows, strict=True))
    sizes = [sum(map(len, column)) for column in columns]
    texts = [at for at in range(1, len(columns)) if not _are_addresses_or_numbers(columns[at])]
    if len(columns) == 4 and texts == [2, 3] and kind == "passage":
        text, title = 3, 2 if sizes[3] >= sizes[2] else None
    else:
        text, title = [*texts, 1][0], 2 if texts[:2] == [1, 2] and kind == "passage" else None
    longest = max(texts, key=sizes.__getitem__, default=text)
    is_short = len(rows) > 2 and sizes[longest] > 1.5 * sizes[text]
    if kind == "passage" and (is_short or (text > 1 and not title and texts[1:])):
        raise SourceError(
            f"{name}: which columns hold the passages? Its lines have {len(columns)} fields, such "
            f"as {show_all([each.decode(errors='replace') for each in rows[0]])}. "
            "Add a header line that names the columns to use: id, text and any title."
        )
    return text, title


def _are_addresses_or_numbers(fields: Sequence[bytes]) -> bool:
    odd = sum(bool(_ADDRESS.fullmatch(each) or is_label(each.decode("latin-1"))) for each in fields)
    return 10 * odd >= 9 * len(fields)


def _names_id_and_text(kind: str, names: list[str]) -> bool:
    return None not in _find(tuple(names), kind)[:2]


@lru_cache(maxsize=256)
def _find(names: Sequence[str], kind: str) -> tuple[str | None, ...]:
    """Pick the names of the id, the text and the title from among these."""
    written = {spelling(name): name for name in reversed(names)}
    return tuple(
        next((written[name] for name in known.split() if name in written), None)
        for known in _NAMES[kind]
    )
