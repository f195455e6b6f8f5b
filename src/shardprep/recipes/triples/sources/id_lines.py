"""The lines of a queries file or a collection: an id, a text and perhaps a title."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from shardprep.errors import BadInputError, SourceError
from shardprep.media.tables.columns import show, show_all, spelling
from shardprep.media.tables.csv_file import CsvFile, restored
from shardprep.media.tables.json_rows import parse_json
from shardprep.media.tables.tab_fields import CR, LF, QUOTE, TAB, header_names, split_fields
from shardprep.media.tables.text_file import TextFile
from shardprep.recipes.triples.sources.first_lines import (
    FirstLine,
    header_candidates,
    json_lines,
    refuse_other_delimiters,
)
from shardprep.recipes.triples.sources.values import as_id, as_text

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


@dataclass(frozen=True)
class TsvLines:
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
        """A short cut past `parse`, for an untrimmed line of just this id and an ordinary text."""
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
        """The id, the text, and whether it looks quoted."""
        fields = self.file.fields(line, self.unquote)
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


class CsvLines(TsvLines):
    def id_of(self, line: bytes) -> bytes | None:
        return restored(super().id_of(line) or b"").strip() or None


@dataclass(frozen=True)
class JsonLines:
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


class Examined(NamedTuple):
    form: TsvLines | JsonLines
    skipped: int  # Lines at the top that are titles, comments or a header.
    first_id: bytes
    warnings: list[str]


def examine_id_lines(file: TextFile, lines: list[FirstLine], kind: str, unquote: bool) -> Examined:
    form: TsvLines | JsonLines
    warnings: list[str] = []
    if body := json_lines(lines):
        form, skipped = JsonLines(file, kind), body[0].number - 1
    else:
        form, skipped, warnings = _examine_tsv(file, lines, kind, unquote)
    problems = []
    for line in lines:
        if line.number > skipped:
            try:
                return Examined(form, skipped, form.parse(line.text)[0], warnings)
            except BadInputError as error:
                problems.append(f"{file.name} line {line.number}: {error}")
    ids, texts = (show_all(names.split()) for names in _NAMES[kind][:2])
    raise SourceError(
        f"{problems[0] if problems else f'{file.name} has no rows'}. Each line needs an id and a "
        f"text: with a tab between them, or in JSON under one of {ids} and one of {texts}."
    )


def names_id_and_text(kind: str, names: list[str]) -> bool:
    return None not in _find(tuple(names), kind)[:2]


def _examine_tsv(
    file: TextFile, lines: list[FirstLine], kind: str, unquote: bool
) -> tuple[TsvLines, int, list[str]]:
    refuse_other_delimiters(file.name, lines)
    form_class = CsvLines if isinstance(file, CsvFile) else TsvLines
    form = form_class(file, unquote, 0, 1, 2 if kind == "passage" else None)
    for line in header_candidates(lines):
        names = header_names(line.text)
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


@lru_cache(maxsize=256)
def _find(names: Sequence[str], kind: str) -> tuple[str | None, ...]:
    written = {spelling(name): name for name in reversed(names)}
    return tuple(
        next((written[name] for name in known.split() if name in written), None)
        for known in _NAMES[kind]
    )
