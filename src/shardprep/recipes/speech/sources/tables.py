"""Rows that are looked up by id on disk, so that memory does not grow with the corpus."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple

from shardprep.errors import SourceError
from shardprep.media.tables.lines import read_lines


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
        self.label = os.path.basename(path)
        self._sql = database.connection.execute
        self._name = database.create("id BLOB UNIQUE, line INTEGER, value BLOB, problem BLOB")
        self._insert = f"INSERT INTO {self._name} VALUES (?, ?, ?, ?)"
        self._select = f"SELECT line, value, problem FROM {self._name} WHERE id = ?"
        self._length = 0
        for row in rows:
            self.add(row)

    def add(self, row: Row) -> None:
        problem = _bytes(row.problem) if row.problem else None
        try:
            self._sql(self._insert, (_bytes(row.id), row.line, _bytes(row.value), problem))
        except sqlite3.IntegrityError:
            earlier = self.get(row.id)
            first = f" (first on line {earlier.line})" if earlier and earlier.line else ""
            raise SourceError(
                f"{place(self.path, row.line)}: the id {row.id!r} is there twice{first}.\n"
                "Remove one of them, or give it another id."
            ) from None
        self._length += 1

    def get(self, key: str) -> Row | None:
        found = self._sql(self._select, (_bytes(key),)).fetchone()
        return found and Row(key, found[0], _text(found[1]), found[2] and _text(found[2]))

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Row]:
        for key, line, value, problem in self._sql(f"SELECT * FROM {self._name} ORDER BY rowid"):
            yield Row(_text(key), line, _text(value), problem and _text(problem))

    def surplus(self, *others: "Table") -> tuple[int, str]:
        """How many ids are in none of the other tables, and the first of them."""
        absent = " AND ".join(f"id NOT IN (SELECT id FROM {other._name})" for other in others)
        query = f"SELECT count(*), id, min(rowid) FROM {self._name} WHERE {absent}"
        total, first, _ = self._sql(query).fetchone()
        return total, _text(first or b"")


def read_rows(path: str, encoding: str | None) -> Iterator[Row]:
    """A Kaldi table: an id, any whitespace, then the rest of the line with its spacing kept."""
    for number, text, problem in read_lines(path, encoding):
        key, *rest = text.split(None, 1)
        yield Row(key, number, rest[0].rstrip() if rest else "", problem)


def place(path: str, line: int) -> str:
    return f"{path} line {line}" if line else path


# File names may hold lone surrogates, which SQLite's text cannot.
def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")
