"""Rows that are looked up by id on disk, so that memory does not grow with the corpus."""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple

from shardprep.errors import SourceError
from shardprep.media.tables.lines import read_lines
from shardprep.recipes.speech.sources.options import SourceOptions
from shardprep.storage.urls import base_name


class Row(NamedTuple):
    id: str
    line: int
    """0 if the source has no lines."""
    value: str
    problem: str | None = None


class Database:
    """A temporary file that SQLite unlinks at once, so even a killed scan leaves nothing."""

    def __init__(self) -> None:
        # An abandoned scan may be collected on any thread.
        self.connection = sqlite3.connect("", check_same_thread=False)
        self.connection.execute("PRAGMA journal_mode = OFF")
        self._numbers = count()

    def create(self, columns: str) -> str:
        """The name of a new table."""
        name = f"t{next(self._numbers)}"
        self.connection.execute(f"CREATE TABLE {name} ({columns})")
        return name

    def close(self) -> None:
        self.connection.close()


class Table:
    """Rows with unique ids, in the order in which they were added."""

    def __init__(self, database: Database, path: str, rows: Iterable[Row] = ()) -> None:
        self.path = path
        self.label = base_name(path)
        self._connection = database.connection
        self._sql = database.connection.execute
        self._name = database.create("id BLOB UNIQUE, line INTEGER, value BLOB, problem BLOB")
        self._length = 0
        self._in_step: Iterator[Row] | None = None
        self._upcoming: Row | None = None
        self._extend(rows)

    def add(self, row: Row) -> None:
        self._extend([row])

    def _extend(self, rows: Iterable[Row]) -> None:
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

    def get(self, key: str) -> Row | None:
        query = f"SELECT * FROM {self._name} WHERE id = ?"
        return next(_decoded(self._sql(query, (_bytes(key),))), None)

    def follow(self, key: str) -> Row | None:
        """Like `get`, but quicker while ids are asked for in the table's own order."""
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

    def __iter__(self) -> Iterator[Row]:
        return _decoded(self._sql(f"SELECT * FROM {self._name} ORDER BY rowid"))

    def mentions_urls(self) -> bool:
        query = f"SELECT 1 FROM {self._name} WHERE instr(value, ?)"
        return bool(self._sql(query, (_bytes("://"),)).fetchone())

    def surplus(self, *others: "Table") -> tuple[int, str]:
        """How many ids are in none of the other tables, and the first of them."""
        absent = " AND ".join(f"id NOT IN (SELECT id FROM {other._name})" for other in others)
        query = f"SELECT count(*), id, min(rowid) FROM {self._name} WHERE {absent}"
        total, first, _ = self._sql(query).fetchone()
        return total, _text(first or b"")


def read_rows(path: str, options: SourceOptions) -> Iterator[Row]:
    """A Kaldi table: an id, any whitespace, then the rest of the line with its spacing kept."""
    for number, text, problem in read_lines(path, options.encoding, options.limits):
        key, *rest = text.split(None, 1)
        yield Row(key, number, rest[0].rstrip() if rest else "", problem)


def place(path: str, line: int) -> str:
    return f"{path} line {line}" if line else path


def _decoded(stored: sqlite3.Cursor) -> Iterator[Row]:
    for key, line, value, problem in stored:
        yield Row(_text(key), line, _text(value), _text(problem) if problem else None)


def _bytes(text: str) -> bytearray:
    """File names may hold lone surrogates, which SQLite's text cannot."""
    # sqlite3 binds a bytearray directly, but first looks for an adapter for bytes or None.
    return bytearray(text, "utf-8", "surrogatepass")


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")
