"""The texts that rows of ids refer to. A line of their files has an id, a text, maybe a title."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from shardprep.errors import BadInputError, SourceError
from shardprep.recipes.triples.roles import RowOptions
from shardprep.sources.tables import TableFile, TextTable, open_text_table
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
from shardprep.sources.tables.ranges import TextFile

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


class TextsOfIds:
    """Indexes `--queries` and `--collection`. It can be pickled, and holds none of their texts."""

    def __init__(self, options: RowOptions, scratch: str) -> None:
        self.warnings: list[str] = []
        self._first_ids: list[tuple[str, bytes]] = []
        self.queries = self._index(str(options.queries), "query", options, scratch)
        self.passages = self._index(str(options.collection), "passage", options, scratch)
        self.files = [self.queries.file.stored, self.passages.file.stored]

    def use_scratch(self, scratch: str) -> None:
        """Keep any plain copies in this folder, as a worker's machine may lack the scan's."""
        self.queries.access.scratch = self.passages.access.scratch = scratch

    def show_first_ids(self) -> str:
        """Give sentences that reveal ids that are spelled another way, and swapped files."""
        shown = [f" The first id in {name} is {show(key)}." for name, key in self._first_ids]
        if any(looks_quoted(key) for _, key in self._first_ids):
            shown.append(" To drop the quotes, pass --unquote.")
        return "".join(shown)

    def _index(self, path: str, kind: str, options: RowOptions, scratch: str) -> OffsetIndex:
        is_header = partial(_names_id_and_text, kind)
        table = open_text_table(TableFile.at(path), options.encoding, options.limits, is_header)
        form: KeyedLines
        if table.json_lines:
            form, skipped = _JsonTexts(table.file, kind), table.json_lines[0].number - 1
        else:
            form, skipped, warnings = _settle_tsv(table, kind, options.unquote)
            self.warnings += warnings
        self._first_ids.append((path, _first_id(table, form, skipped, kind)))
        index = OffsetIndex(table.file, form, skipped, kind, scratch)
        self.warnings += index.warnings
        return index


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
        if not (text := fields[self.text_at]):
            raise BadInputError("the text is empty")
        if self.title_at is not None and self.title_at < count:
            # Even an empty title is joined, as ColBERT does.
            text = fields[self.title_at] + _JOINT + text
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
    header = None

    def plain_text(self, key: bytes, line: bytes) -> None:
        """JSON has no short cut."""

    def id_of(self, line: bytes) -> bytes | None:
        try:
            row = self._object(line)
            return as_id(row.get(_find(tuple(row), self.kind)[0]))
        except BadInputError:
            # The id of a broken line lets the rows that use it say what is wrong.
            members = {m[1].decode(): m[2] or m[3] for m in _JSON_MEMBER.finditer(line)}
            return members.get(_find(tuple(members), self.kind)[0] or "")

    def parse(self, line: bytes) -> tuple[bytes, bytes, bool]:
        row = self._object(line)
        key, text, title = map(row.get, _find(tuple(row), self.kind))
        name = "id"
        try:
            key = as_id(key)
            name = "text"
            text = as_text(text)
            name = "title"
            return key, text if title in (None, "") else as_text(title) + _JOINT + text, False
        except BadInputError as error:
            raise BadInputError(f"the {name} {error}") from None

    def _object(self, line: bytes) -> dict[Any, Any]:
        if type(row := parse_json(self.file.decode(line), self.file.limits)) is not dict:
            raise BadInputError("expected a JSON object")
        return row


def _settle_tsv(table: TextTable, kind: str, unquote: bool) -> tuple[_TsvTexts, int, list[str]]:
    """Give the lines' form, how many lines at the top are not rows, and any warnings."""
    file, lines, _ = table
    form_class = _CsvTexts if isinstance(file, CsvAsTsv) else _TsvTexts
    form = form_class(file, unquote, 0, 1, 2 if kind == "passage" else None)
    for line, names in table.header_candidates():
        key, text, title = _find(tuple(names), kind)
        if key is not None and text is not None:
            places = names.index(key), names.index(text), names.index(title) if title else None
            return form_class(file, unquote, *places, line.text, len(names)), line.number, []
        if key == names[0] and names[1:]:
            doubt = f'no column is named "text", so {show(names[1])} is read as the text'
            return form, line.number, [f"{file.name} line {line.number}: {doubt}."]
        if TAB in line.text.strip() and line is not lines[0]:
            break
    if form.title_at and all(line.text.split(b"\t")[2:3] == [b""] for line in lines):
        doubt = 'the third field is an empty title, so passages start with " | " as in ColBERT'
        return form, 0, [f"{file.name}: {doubt}. To avoid that, remove the tabs after the texts."]
    return form, 0, []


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
