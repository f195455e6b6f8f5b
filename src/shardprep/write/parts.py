"""`--part I/N`: the marker that each part leaves, and how `prep merge` knows that all are done."""

import itertools
import re
from collections import Counter
from collections.abc import Container
from dataclasses import replace
from typing import NamedTuple

from shardprep.errors import JobError
from shardprep.format.columns import ColumnFile, pack_columns
from shardprep.format.layout import INDEX_FOLDER, index_name, shard_number
from shardprep.storage import WORK, Folder
from shardprep.storage.threads import map_requests
from shardprep.write.changes import describe_library_changes, describe_option_changes
from shardprep.write.plan import JobSpec, Plan, spec_in, write_plan
from shardprep.write.settings import Part

_MARKER = re.compile(r"part-([0-9]{1,9})-of-([0-9]{1,9})\.idx")
_MOST_NAMED = 10


class PartMarker(NamedTuple):
    """What a part writes as it begins. The indexes of its shards say how far it got."""

    spec: JobSpec
    max_rejects: int | str | None
    replaces: str | None = None
    """The fingerprint of the dataset that an --overwrite was begun on."""


def write_marker(folder: Folder, part: Part, marker: PartMarker) -> None:
    header = {
        "terms": vars(marker.spec),
        "max_rejects": marker.max_rejects,
        "replaces": marker.replaces,
    }
    folder.write(part.marker, pack_columns(header, {}))


def begun_parts(folder: Folder) -> list[Part]:
    """Return the parts that have left a marker in the folder."""
    matches = map(_MARKER.fullmatch, folder.names(WORK))
    return sorted(Part(int(match[1]), int(match[2])) for match in matches if match)


def read_markers(folder: Folder) -> dict[Part, PartMarker]:
    def read(part: Part) -> PartMarker:
        file = ColumnFile(folder, part.marker)
        return PartMarker(spec_in(file), *map(file.header.get, ("max_rejects", "replaces")))

    parts = begun_parts(folder)
    return dict(zip(parts, map_requests(folder, read, parts), strict=True))


def remove_markers(folder: Folder, only: list[Part] | None = None) -> None:
    parts = begun_parts(folder) if only is None else only
    list(map_requests(folder, folder.remove, (part.marker for part in parts)))


def drop_stale_shards(folder: Folder, plan: Plan, part: Part | None) -> None:
    """Drop a displaced plan's old shards, except in parts that have begun to replace them."""
    if not plan.displaced:
        return
    stale = set(part.of(plan.shards) if part else plan.shards)
    stale &= set(map(shard_number, folder.names(INDEX_FOLDER)))
    for other, marker in read_markers(folder).items():
        if marker.spec == plan.spec:
            stale.difference_update(other.of(plan.shards))
    list(map_requests(folder, folder.remove, map(index_name, stale)))
    if not part:
        write_plan(folder, replace(plan, displaced=False))


def check_parts(
    folder: Folder, plan: Plan, markers: dict[Part, PartMarker], built: Container[int]
) -> int:
    """Return the number of parts, or raise a JobError that lists those to run again.

    A job can be taken up with another number of parts, so the most complete set is the one judged.
    """
    begun = Counter(part.total for part, each in markers.items() if each.spec == plan.spec)
    totals = begun or Counter(part.total for part in markers)
    total = max(totals, key=lambda total: (totals[total] / total, total))
    faults: dict[str, list[int]] = {}
    for part in (Part(number, total) for number in range(total)):
        if fault := _fault_of(part, markers.get(part), plan, built):
            faults.setdefault(fault, []).append(part.number)
    if not faults:
        return total
    lines = [f"  part {number}/{total} {fault}" for fault, own in faults.items() for number in own]
    more = [f"  and {len(lines) - _MOST_NAMED:,} more"] if len(lines) > _MOST_NAMED else []
    again = _as_ranges(sorted(itertools.chain(*faults.values())))
    cure = f"Run these with the same options as the rest, then merge again: {again}"
    raise JobError(
        "\n".join([f"{folder.label()} cannot be merged:", *lines[:_MOST_NAMED], *more, cure])
    )


def _fault_of(
    part: Part, marker: PartMarker | None, plan: Plan, built: Container[int]
) -> str | None:
    if marker is None:
        return "has not been run"
    if marker.spec != plan.spec:
        return f"differs from the plan ({_differences(plan.spec, marker.spec)})"
    return None if all(number in built for number in part.of(plan.shards)) else "is unfinished"


def _differences(planned: JobSpec, own: JobSpec) -> str:
    found = describe_option_changes(planned, own)
    found += describe_library_changes(planned.libraries, own.libraries)
    return "; ".join(found) or "it saw other inputs"


def _as_ranges(numbers: list[int]) -> str:
    """Format numbers as Slurm's --array takes them."""
    runs = itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)
