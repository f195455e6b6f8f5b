"""Looking rows up by id, without holding their text in memory.

A scan that joins tables puts them in a temporary SQLite `Database`. Workers that look up texts by
the million use an `OffsetIndex`, which can be pickled and leaves the texts in their file.
"""

import os
import sqlite3
from array import array
from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple, Protocol

import numpy as np
from xxhash import xxh3_64_intdigest as hash_id

from shardprep.errors import BadInputError, SourceError
from shardprep.sources.tables.columns import show
from shardprep.sources.tables.headers import second_header_error
from shardprep.sources.tables.ranges import RandomAccess, TextFile
from shardprep.sources.tables.text import ENDING_AND_MARK, byte_lines, trim
from shardprep.storage.files import changed
from shardprep.storage.urls import base_name

# Tables in SQLite


class KeyedRow(NamedTuple):
    """A row of a `Table` has an id and one value."""

    id: str
    line: int  # 0 if the source has no lines.
    value: str
    problem: str | None = None


class Database:
    """Holds tables in a temporary file. SQLite unlinks it at once, so a kill leaves nothing."""

    def __init__(self) -> None:
        # An abandoned scan may be collected on any thread.
        self.connection = sqlite3.connect("", check_same_thread=False)
        self.connection.execute("PRAGMA journal_mode = OFF")
        self._numbers = count()

    def create(self, columns: str) -> str:
        """Create a table, and return its name."""
        name = f"t{next(self._numbers)}"
        self.connection.execute(f"CREATE TABLE {name} ({columns})")
        return name

    def close(self) -> None:
        self.connection.close()


class Table:
    """Keeps rows in the order in which they were added. A repeated id is a `SourceError`."""

    def __init__(self, database: Database, path: str, rows: Iterable[KeyedRow] = ()) -> None:
        self.path = path
        self.label = base_name(path)
        self._connection = database.connection
        self._sql = database.connection.execute
        self._name = database.create("id BLOB UNIQUE, line INTEGER, value BLOB, problem BLOB")
        self._length = 0
        self._in_step: Iterator[KeyedRow] | None = None
        self._upcoming: KeyedRow | None = None
        self._extend(rows)

    def add(self, row: KeyedRow) -> None:
        self._extend([row])

    def _extend(self, rows: Iterable[KeyedRow]) -> None:
        key, line = "", 0

        def encoded() -> Iterator[tuple[bytearray, int, bytearray, bytearray | int]]:
            nonlocal key, line
            for key, line, value, problem in rows:
                yield _bytes(key), line, _bytes(value), _bytes(problem) if problem else 0

        insert = f"INSERT INTO {self._name} VALUES (?, ?, ?, ?)"
        try:
            self._length += self._connection.executemany(insert, encoded()).rowcount
        except sqlite3.IntegrityError:
            earlier = self.get(key)
            first = f" (first on line {earlier.line})" if earlier and earlier.line else ""
            raise SourceError(
                f"{place(self.path, line)}: the id {key!r} is there twice{first}.\n"
                "Remove one of them, or give it another id."
            ) from None

    def get(self, key: str) -> KeyedRow | None:
        query = f"SELECT * FROM {self._name} WHERE id = ?"
        return next(_decoded(self._sql(query, (_bytes(key),))), None)

    def follow(self, key: str) -> KeyedRow | None:
        """Do as `get` does, but more quickly while ids are asked for in the table's own order."""
        if self._in_step is None:
            self._in_step = iter(self)
            self._upcoming = next(self._in_step, None)
        row = self._upcoming
        if row is None or row.id != key:
            return self.get(key)
        self._upcoming = next(self._in_step, None)
        return row

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[KeyedRow]:
        return _decoded(self._sql(f"SELECT * FROM {self._name} ORDER BY rowid"))

    def mentions_urls(self) -> bool:
        query = f"SELECT 1 FROM {self._name} WHERE instr(value, ?)"
        return bool(self._sql(query, (_bytes("://"),)).fetchone())

    def surplus(self, *others: "Table") -> tuple[int, str]:
        """Count the ids that are in none of the other tables, and give the first of them."""
        absent = " AND ".join(f"id NOT IN (SELECT id FROM {other._name})" for other in others)
        query = f"SELECT count(*), id, min(rowid) FROM {self._name} WHERE {absent}"
        total, first, _ = self._sql(query).fetchone()
        return total, _text(first or b"")


def place(path: str, line: int) -> str:
    return f"{path} line {line}" if line else path


def _decoded(stored: sqlite3.Cursor) -> Iterator[KeyedRow]:
    for key, line, value, problem in stored:
        yield KeyedRow(_text(key), line, _text(value), _text(problem) if problem else None)


def _bytes(text: str) -> bytearray:
    """File names may hold lone surrogates, which SQLite's text cannot."""
    # sqlite3 binds a bytearray directly, but first looks for an adapter for bytes or None.
    return bytearray(text, "utf-8", "surrogatepass")


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


# Texts by their offsets


class KeyedLines(Protocol):
    """This says how the lines of one file hold an id and a text."""

    @property
    def header(self) -> bytes | None: ...

    def id_of(self, line: bytes) -> bytes | None:
        """Give a line's id if it has one, even if the rest of it is bad."""

    def parse(self, line: bytes) -> tuple[bytes, bytes, bool]:
        """Give the id, the text and whether it looks quoted, or raise `BadInputError`."""

    def plain_text(self, key: bytes, line: bytes) -> bytes | None:
        """Give the text of an untrimmed line with this id, if that is quicker than `parse`."""


class TextsById(NamedTuple):
    texts: dict[bytes, bytes]
    reasons: dict[bytes, str]  # For each id that has no text.
    quoted: set[bytes]


class OffsetIndex:
    """Finds texts by id, at 20 bytes of memory for each line.

    A bad line is found when it is looked up, and costs only its own id. An id with two texts is a
    `SourceError`. The first `skipped` lines are not rows, and `kind` is what messages call a text.
    """

    def __init__(
        self, file: TextFile, form: KeyedLines, skipped: int, kind: str, scratch: str
    ) -> None:
        self.file, self._form, self._kind = file, form, kind
        self.warnings: list[str] = []
        self.access = RandomAccess(self.file, scratch)
        self._build(skipped)
        self._settle_repeats()

    def look_up(self, ids: Iterable[bytes]) -> TextsById:
        found = TextsById({}, {}, set())
        keys = list(ids)
        hashes = np.fromiter(map(hash_id, keys), np.uint64, len(keys))
        order = hashes.argsort()  # Searching in order is kinder to the cache.
        places = np.empty_like(order)
        places[order] = self._hashes.searchsorted(hashes[order]).clip(max=len(self._hashes) - 1)
        lines = self._lines[places].astype(np.int64)
        starts, stops = self._offsets[lines].tolist(), self._offsets[lines + 1].tolist()
        file, plain_text = self.access.descriptor(), self._form.plain_text
        longest = self.file.limits.max_line_length
        for key, start, stop in zip(keys, starts, stops, strict=True):
            line = os.pread(file, min(stop - start, longest + ENDING_AND_MARK), start)
            if not (text := len(line) <= longest and plain_text(key, line)):
                try:
                    text, quoted = self._text(key, trim(line))
                except BadInputError as error:
                    found.reasons[key] = str(error)
                    continue
                if quoted:
                    found.quoted.add(key)
            found.texts[key] = text
        return found

    def _text(self, key: bytes, likely_line: bytes) -> tuple[bytes, bool]:
        try:
            written, text, quoted = self._form.parse(likely_line)
        except BadInputError:
            return self._search(key)
        return (text, quoted) if written == key else self._search(key)

    def _search(self, key: bytes) -> tuple[bytes, bool]:
        """Look carefully through every line whose id has this one's hash."""
        name, wanted = base_name(self.file.name), np.uint64(hash_id(key))
        longest = self.file.limits.max_line_length
        reason = f"{self._kind} id {show(key)} is not in {name}{self._doubt}"
        first, last = self._hashes.searchsorted(wanted), self._hashes.searchsorted(wanted, "right")
        for index in self._lines[first:last].tolist():
            line = self._read(index)
            # An overlong line is read only in part, which may not reach its id.
            written = key if len(line) > longest else self._form.id_of(line)
            if written is None or hash_id(written) != wanted:
                raise changed(self.file.name)
            if written == key:
                try:
                    return self._form.parse(line)[1:]
                except BadInputError as error:
                    reason = (
                        f"{self._kind} id {show(key)} is on {name} {self._place(index)}: {error}"
                    )
        raise BadInputError(reason)

    def _place(self, index: int) -> str:
        return f"{self.file.place_word} {index + 1}"

    def _read(self, index: int) -> bytes:
        start, stop = self._offsets[index : index + 2].tolist()
        size = min(stop - start, self.file.limits.max_line_length + ENDING_AND_MARK)
        return trim(os.pread(self.access.descriptor(), size, start))

    def _build(self, skipped: int) -> None:
        hashes, lines, offsets = array("Q"), array("I"), array("q", [0])
        id_of, header = self._form.id_of, self._form.header
        header_size = len(header) if header else -1
        nameless = first_nameless = 0
        found = byte_lines(self.file.name, self.access.chunks(), self.file.limits)
        for index, (stop, line) in enumerate(found):
            offsets.append(stop)
            if index < skipped or (len(line) == header_size and self._is_header(index, line)):
                continue
            if key := id_of(line):
                hashes.append(hash_id(key))
                lines.append(index)
            elif line.strip():
                nameless, first_nameless = nameless + 1, first_nameless or index + 1
        self._doubt = (
            f", whose {self._place(first_nameless - 1)} has no readable id and text"
            if nameless
            else ""
        )
        if nameless:
            self.warnings.append(
                f"{self.file.name} {self._place(first_nameless - 1)}: no id and text can be read "
                f"(lines like this: {nameless:,}). Only the rows that need them are rejected."
            )
        if not hashes:
            raise SourceError(f"{self.file.name}: no line has an id. Put one before each text.")
        self._offsets = np.frombuffer(offsets, np.int64)
        self._hashes = np.frombuffer(hashes, np.uint64)
        self._lines = np.frombuffer(lines, np.uint32)[self._hashes.argsort(kind="stable")]
        self._hashes.sort()

    def _is_header(self, index: int, line: bytes) -> bool:
        """A line with the header's names in another order is refused."""
        header = self._form.header or b""
        if line != header and sorted(line.split(b"\t")) == sorted(header.split(b"\t")):
            raise second_header_error(self.file.name, index + 1, line, header)
        return line == header

    def _settle_repeats(self) -> None:
        """Refuse an id with two texts. Lines that share a hash are neighbours, in file order."""
        repeats = self._hashes[1:] == self._hashes[:-1]
        seen: dict[bytes, tuple[int, bytes]] = {}
        for place in np.flatnonzero(np.append(repeats, False) | np.append(False, repeats)):
            if place and not repeats[place - 1]:
                seen.clear()
            index = int(self._lines[place])
            try:
                key, text, _ = self._form.parse(self._read(index))
            except BadInputError:
                continue
            first, first_text = seen.setdefault(key, (index, text))
            if text != first_text:
                raise SourceError(
                    f"{self.file.name} {self._place(index)}: {self._kind} id {show(key)} is also "
                    f"on {self._place(first)}, with another text. "
                    "Remove one, or give it its own id."
                )
