"""Which of a scan's inputs a dataset lacks.

An input is known by its id. A row that has only its number is known by what it says, so a manifest
may have been sorted or renamed since, or hold just the new rows.
"""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from shardprep.format.shard_index import ShardIndex
from shardprep.interface import Input, Recipe, Survey
from shardprep.write.edition import Edition
from shardprep.write.pages import PagedInputs
from shardprep.write.plan import IN_THE_DATASET, read_plan
from shardprep.write.planning import Ids
from shardprep.write.spill import KeyLog

_NEW, _SAME, _TOUCHED, _CHANGED = range(4)
_UNREADABLE = -1  # An input whose sample is in the dataset may have been deleted since.
_SEPARATOR = re.compile(r"[\W_]")
_REMARKS = {
    _CHANGED: "differ from the inputs that have their ids in the dataset",
    _TOUCHED: "have the id and size of an input in the dataset, but another modification time",
}


class NewInputs:
    def __init__(self, recipe: Recipe, edition: Edition) -> None:
        self._recipe = recipe
        self._log = KeyLog("position", "content", "times")
        self._rejected: defaultdict[tuple[bytes, int], list[int]] = defaultdict(list)
        self._next_row = self._next_id = self.retries = 0
        self.taken_ids = Ids()
        for job in edition.jobs:
            plan = read_plan(edition.folder, job)
            for number, row in edition.rows_of(job):
                inputs = plan.shard_inputs(number)
                rejected: set[int] = set()
                if row.totals.rejected:
                    rejected = _wholly_rejected(inputs, ShardIndex(edition.folder, number))
                for place, item in enumerate(inputs):
                    self._remember(item, rejected=place in rejected)

    def _remember(self, item: Input, *, rejected: bool) -> None:
        key, content, times = self._describe(item)
        if item.row is not None:
            self._next_row = max(self._next_row, item.row + 1)
        elif item.id.isascii() and item.id.isdecimal() and len(item.id) < 19:
            self._next_id = max(self._next_id, int(item.id) + 1)
        tries = self._rejected.get((key, content), [])
        if earlier := [each for each in tries if each != times]:
            tries.remove(earlier[0])  # This was its next try.
        if rejected:
            self._rejected[key, content].append(times)  # Once touched, it gets another try.
        else:
            self._log.add(key, IN_THE_DATASET, content, times)
            self.taken_ids.add(item.id)

    def among(self, listed: PagedInputs, survey: Survey) -> Iterator[Input]:
        verdicts = bytearray()
        for item in listed:
            key, content, times = self._describe(item)
            if before := self._rejected.get((key, content)):
                touched = before.pop() != times
                self.retries += touched
                verdicts.append(_NEW if touched else _SAME)
            else:
                self._log.add(key, len(verdicts), _UNREADABLE if item.problem else content, times)
                verdicts.append(_NEW)
        judged = np.frombuffer(verdicts, np.uint8)
        for rows in self._log.shares():
            _judge(rows, judged)
        for verdict, remark in _REMARKS.items():
            if count := verdicts.count(verdict):
                survey.warnings.append(
                    f"{count:,} of the inputs {remark}, and were not added; the first is "
                    f"{listed[verdicts.index(verdict)].source}.\n"
                    "If they are other samples, give them other names or ids."
                )
        return self._renumbered(itertools.compress(listed, (v == _NEW for v in verdicts)))

    def _renumbered(self, inputs: Iterator[Input]) -> Iterator[Input]:
        numbers = itertools.count(self._next_row or self._next_id)
        for old, together in itertools.groupby(inputs, lambda item: item.row):
            if old is None:
                yield from together
                continue
            new = next(numbers)
            for item in together:
                yield item._replace(id=f"{new}{item.id.removeprefix(str(old))}", row=new)

    def _describe(self, item: Input) -> tuple[bytes, int, int]:
        said = [self._recipe.content_of(item)] if item.files or item.payload else item.problem
        content = _digest(said)
        name = item.id if item.row is None else [item.id.removeprefix(str(item.row)), said]
        times = _digest([stamp.modified_ns for stamp in item.files])
        return xxh3_128_digest(json.dumps(name, sort_keys=True).encode()), content, times


def _wholly_rejected(inputs: Sequence[Input], index: ShardIndex) -> set[int]:
    """The places of a shard's rejected inputs that surely gave no sample.

    Only its id ties a sample to its input, so one that names no input may be from any of them.
    """
    sources = {rejection.source for rejection in index.rejections()}
    ids = {item.id for item in inputs if item.problem is None}
    givers = {_giver(index.id_of(sample), ids) for sample in range(index.totals.samples)}
    return {
        place
        for place, item in enumerate(inputs)
        if item.source in sources
        and (item.problem is not None or givers.isdisjoint((item.id, None)))
    }


def _giver(sample_id: str, ids: set[str]) -> str | None:
    """The longest of `ids` that is a sample's id, or its start before a separator such as `#`."""
    if sample_id in ids:
        return sample_id
    starts = [sample_id[: found.start()] for found in _SEPARATOR.finditer(sample_id)]
    return next((start for start in reversed(starts) if start in ids), None)


def _digest(value: Any) -> int:
    return xxh3_64_intdigest(json.dumps(value, sort_keys=True).encode()) >> 1


def _judge(rows: NDArray[Any], verdicts: NDArray[np.uint8]) -> None:
    """Among rows with one key, the old come first. The kth scanned is the kth old, if any."""
    olds, scanned = rows[rows["position"] < 0], rows[rows["position"] >= 0]
    keys = scanned["key"]
    twins = olds["key"].searchsorted(keys) + np.arange(len(keys)) - keys.searchsorted(keys)
    known = twins < olds["key"].searchsorted(keys, "right")
    scanned, olds = scanned[known], olds[twins[known]]
    readable = scanned["content"] != _UNREADABLE
    differences = [readable & (scanned[name] != olds[name]) for name in ("content", "times")]
    verdicts[scanned["position"]] = np.select(differences, [_CHANGED, _TOUCHED], _SAME)
