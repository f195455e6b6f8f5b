"""`--part I/N`: a range of a plan's shards, and the record that it leaves for `prep merge`."""

import re
from dataclasses import replace
from typing import NamedTuple

from shardprep.errors import OptionError
from shardprep.format.columns import ColumnFile, pack_columns
from shardprep.format.layout import INDEX_FOLDER, index_name, shard_number
from shardprep.storage import WORK, Folder
from shardprep.storage.parallel import map_requests
from shardprep.write.plan import Plan, Terms, terms_in, write_plan

_SPELLING = re.compile(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*")
_RECORD = re.compile(r"part-([0-9]{1,9})-of-([0-9]{1,9})\.idx")


class Part(NamedTuple):
    number: int
    total: int

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"

    @property
    def work(self) -> str:
        return f"{WORK}/part-{self.number}-of-{self.total}"

    def of(self, shards: range) -> range:
        first, stop = (len(shards) * each // self.total for each in (self.number, self.number + 1))
        return range(shards.start + first, shards.start + stop)


class PartRecord(NamedTuple):
    terms: Terms
    max_rejects: int | str | None
    replaces: str | None = None
    """The fingerprint of the dataset that an --overwrite was begun on."""


def parse_part(value: str | tuple[int, int]) -> Part:
    match = _SPELLING.fullmatch(
        "/".join(map(str, value)) if isinstance(value, tuple) else str(value)
    )
    if not match or int(match[1]) >= int(match[2]):
        raise OptionError(f"--part must be I/N with I from 0 to N-1, such as 0/8, not {value!r}.")
    return Part(int(match[1]), int(match[2]))


def write_record(folder: Folder, part: Part, record: PartRecord) -> None:
    header = {**record._asdict(), "terms": vars(record.terms)}
    folder.write(f"{part.work}.idx", pack_columns(header, {}))


def recorded_parts(folder: Folder) -> list[Part]:
    matches = map(_RECORD.fullmatch, folder.names(WORK))
    return sorted(Part(int(match[1]), int(match[2])) for match in matches if match)


def read_records(folder: Folder) -> dict[Part, PartRecord]:
    def read(part: Part) -> PartRecord:
        file = ColumnFile(folder, f"{part.work}.idx")
        return PartRecord(terms_in(file), *map(file.header.get, PartRecord._fields[1:]))

    parts = recorded_parts(folder)
    return dict(zip(parts, map_requests(folder, read, parts), strict=True))


def remove_records(folder: Folder) -> None:
    list(
        map_requests(folder, lambda part: folder.remove(f"{part.work}.idx"), recorded_parts(folder))
    )


def drop_stale_shards(folder: Folder, plan: Plan, part: Part | None) -> None:
    """Of a displaced plan's shards, keep only those that one of its own parts has taken up."""
    if not plan.displaced:
        return
    stale = set(part.of(plan.shards) if part else plan.shards)
    stale &= set(map(shard_number, folder.names(INDEX_FOLDER)))
    for other, record in read_records(folder).items():
        if record.terms == plan.terms:
            stale.difference_update(other.of(plan.shards))
    list(map_requests(folder, folder.remove, map(index_name, stale)))
    if not part:
        write_plan(folder, replace(plan, displaced=False))
