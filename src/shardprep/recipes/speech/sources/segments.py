"""Kaldi's `segments`: utterances as excerpts of recordings."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from shardprep.errors import BadInputError
from shardprep.sources.tables.join import Database, KeyedRow, Table, place

_LATEST = 1e9  # In seconds. It keeps sample positions within an int64.


class Excerpt(NamedTuple):
    recording: str
    start: float
    end: float
    """-1 is the end of the recording."""
    channel: int | None


class Segments:
    def __init__(self, database: Database, table: Table) -> None:
        self.table = table
        name = database.create("recording TEXT")
        rows = ((row.value.split(None, 1)[0],) for row in table if row.value)
        database.connection.executemany(f"INSERT INTO {name} VALUES (?)", rows)
        counts = database.connection.execute(f"SELECT recording, count(*) FROM {name} GROUP BY 1")
        self.recordings = Table(database, table.path, _as_rows(counts))

    def uses(self, recording: str) -> int:
        """How many segments the recording has."""
        row = self.recordings.get(recording)
        return int(row.value) if row else 0

    def excerpt(self, row: KeyedRow) -> Excerpt:
        try:
            return parse_excerpt(row.value)
        except BadInputError as error:
            raise BadInputError(f"{place(self.table.label, row.line)}: {error}") from None


def parse_excerpt(text: str) -> Excerpt:
    words = text.split()
    if len(words) not in (3, 4):
        raise BadInputError(
            f"it has {len(words) + 1} fields; write the utterance, the recording, the start and "
            "the end, and then perhaps a channel, with spaces between them"
        )
    start, end = parse_time(words[1]), parse_time(words[2])
    if start < 0:
        raise BadInputError(f"it starts at {words[1]} s, before the recording does")
    if end <= start and end != -1:
        raise BadInputError(f"it ends at {words[2]} s, which is not after its start, {words[1]} s")
    if len(words) == 4 and not (words[3].isdecimal() and len(words[3]) < 6):
        raise BadInputError(f"{words[3][:40]!r} is not a channel; they are numbered from 0")
    channel = int(words[3]) if len(words) == 4 else None
    return Excerpt(words[0], start, end, channel)


def parse_time(word: str, latest: float = _LATEST) -> float:
    try:
        time = math.nan if "_" in word else float(word)
    except ValueError:
        time = math.nan
    if not abs(time) <= latest:
        raise BadInputError(f"{word[:40]!r} is not a time; write a plain number, such as 12.5")
    return time


def _as_rows(counts: Iterator[tuple[str, int]]) -> Iterator[KeyedRow]:
    return (KeyedRow(recording, 0, str(total)) for recording, total in counts)
