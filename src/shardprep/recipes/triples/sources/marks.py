"""How far a job read into which file, so that an append takes no row twice."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from shardprep.errors import SourceError
from shardprep.media.tables.prefixes import Prefix
from shardprep.recipes.triples.sources.rows import Rows
from shardprep.recipes.triples.sources.source import TripleSource

_OPENING_ROWS = 16
_WHOLE = sys.maxsize


class Mark(NamedTuple):
    unit: str
    """What `end` counts: bytes of UTF-8 text, or Parquet rows."""
    end: int
    digest: str
    opening: list[str]
    """Digests of the texts of the first rows taken, which are the same in every form."""


class Remainder(NamedTuple):
    """The stretch of a file that a job takes."""

    start: int
    stop: int
    mark: dict[str, Any]
    continues: int | None


def find_remainder(
    path: str, source: TripleSource, earlier: Sequence[Any], limit: int | None
) -> Remainder:
    """The rows that no earlier job took, or the first `limit` of them, good or bad.

    A limit is found by reading that far. Without one, only a streamed file is read through.
    """
    table = source.table
    rows = [digest for _, digest in source.opening]
    marks = {job: Mark(**mark) for job, mark in enumerate(earlier)}
    alike = {job: mark for job, mark in marks.items() if _begins_like(rows, mark)}
    ends = [mark.end for mark in alike.values() if mark.unit == table.unit]
    found = table.prefixes([*ends, *([_WHOLE] if limit is None else [])])
    job = _last_to_read(path, source, alike, found) if alike else None
    start = 0 if job is None else marks[job].end
    ended = limit is None and found[_WHOLE].size == start
    if job is not None and (ended or table.end_of_rows(start, 1) == start):
        return Remainder(start, start, marks[job]._asdict(), None)
    if limit is None:
        taken = found[_WHOLE]
    else:
        [taken] = table.prefixes([table.end_of_rows(start, limit)]).values()
    count = sum(number < table.first_rows_before(taken.size) for number, _ in source.opening)
    mark = Mark(table.unit, taken.size, taken.digest, rows[: max(min(count, _OPENING_ROWS), 1)])
    return Remainder(start, taken.size, mark._asdict(), job)


def digest_rows(rows: Rows, nway: int) -> list[tuple[int, str]]:
    passages = (rows.passages[at : at + nway] for at in range(0, len(rows.passages), nway))
    return [
        (number, xxh3_64_hexdigest(b"\t".join([query, *texts])))
        for number, query, texts in zip(rows.numbers, rows.queries, passages, strict=True)
    ]


def _begins_like(rows: list[str], mark: Mark) -> bool:
    # Not by the first row alone, which may be the one that was edited.
    shared = sum(map(set(rows).__contains__, mark.opening))
    return rows[0] == mark.opening[0] or 2 * shared > len(mark.opening)


def _last_to_read(
    path: str, source: TripleSource, alike: dict[int, Mark], found: dict[int, Prefix]
) -> int:
    table = source.table
    held = {job: found[mark.end] for job, mark in alike.items() if mark.unit == table.unit}
    matching = [job for job, prefix in held.items() if prefix.digest == alike[job].digest]
    furthest = max(alike, key=lambda job: alike[job].end)
    if matching:
        job = max(matching, key=lambda job: alike[job].end)
        end = alike[job].end
        if end == alike[furthest].end and held[job].ends_a_line:
            return job
        if held[job].ends_a_line and table.end_of_rows(end, 1) == end:
            return job  # An older copy of a file that has grown since.
    raise SourceError(
        f"{path} begins like a file that is already in the dataset, but "
        f"{_difference(alike[furthest], held.get(furthest))}.\n"
        "Append a file of only the new rows, or prepare the dataset again with --overwrite."
    )


def _difference(mark: Mark, prefix: Prefix | None) -> str:
    if prefix is None:
        return "only one of the two is Parquet"
    if prefix.size < mark.end:
        return f"is shorter than the {mark.end:,} {mark.unit} that were read of that"
    if prefix.digest == mark.digest:
        return "the last line that was read of that was unfinished, and has grown since"
    return f"differs within the {mark.end:,} {mark.unit} that were read of that"
