"""The plan: every input, and the shard that it goes to. It fixes a job before any work starts."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

from shardprep.format import compression
from shardprep.format.columns import ColumnFile, pack_columns
from shardprep.format.layout import damaged, plan_name
from shardprep.interface import Input
from shardprep.storage import Folder
from shardprep.write.pages import PagedInputs

IN_THE_DATASET = -1
"""In place of an input's position: its id came with an earlier job."""
_MOST_SHARDS = 10**8
_ALWAYS_IN_THE_DIGEST = ("mark", "edition", "first_shard", "first_line")


@dataclasses.dataclass(frozen=True)
class Terms:
    """Everything that decides a job's bytes."""

    recipe: str
    recipe_version: int
    numbered: bool
    options: dict[str, Any]
    facts: dict[str, Any]
    shard_size: int | None
    limit: int | None
    compress: compression.Compression
    inputs_digest: str
    times_digest: str
    libraries: dict[str, str]
    mark: Any = None
    edition: int = 0
    """The job that makes a dataset is 0, and each append is one more."""
    first_shard: int = 0
    first_line: int = 0
    """The lines before its first, if it goes on in a file that has grown."""
    assets: str = ""
    """Their checksum. They shape no sample, so they are no part of `job`."""

    @property
    def job(self) -> str:
        """A digest that is the same for a copy of the source, and on any machine.

        A field that is added later counts only away from its default, so stored digests hold.
        """
        lasting = {**vars(self), "times_digest": None, "libraries": None, "mark": None}
        for field in dataclasses.fields(self):
            if lasting[field.name] == field.default and field.name not in _ALWAYS_IN_THE_DIGEST:
                del lasting[field.name]
        lasting.pop("assets", None)
        return xxh3_64_hexdigest(json.dumps(lasting, sort_keys=True).encode())


@dataclasses.dataclass(frozen=True)
class Plan:
    terms: Terms
    weight: int
    bounds: NDArray[np.int64]
    """The first input of each shard, and then the count of inputs."""
    duplicates: NDArray[np.int64]
    """Two rows: the inputs that repeat an id, in order, and the inputs that had it first."""
    paged: PagedInputs
    source_stamp: str | None = None
    """If the source is one file, its size and time, by which a later part can trust this plan."""
    displaced: bool = False
    """Whether the folder may hold shards from before it, which look like its own."""
    overwriting: bool = False
    """Whether an --overwrite wrote it. Only then does another --overwrite resume it."""

    @property
    def shards(self) -> range:
        return range(self.terms.first_shard, self.terms.first_shard + len(self.bounds) - 1)

    @property
    def input_count(self) -> int:
        return int(self.bounds[-1])

    def inputs_in(self, shards: range) -> range:
        first = self.terms.first_shard
        return range(self.bounds.item(shards.start - first), self.bounds.item(shards.stop - first))

    def shard_inputs(self, number: int) -> list[Input]:
        positions = self.inputs_in(range(number, number + 1))
        inputs = [self.paged[position] for position in positions]
        low, high = self.duplicates[0].searchsorted([positions.start, positions.stop])
        for first, repeat in sorted(self.duplicates[::-1, low:high].T.tolist()):
            item = inputs[repeat - positions.start]
            owner = (
                "a sample of the dataset" if first == IN_THE_DATASET else self.paged[first].source
            )
            problem = f"its id {item.id!r} is already that of {owner}"
            inputs[repeat - positions.start] = item._replace(problem=problem)
        return inputs

    def inputs(self) -> Iterator[Input]:
        return iter(self.paged)


def write_plan(folder: Folder, plan: Plan) -> None:
    """The pages follow the columns, so that neither side holds them all."""
    header = {
        "terms": vars(plan.terms),
        "weight": plan.weight,
        "table": plan.source_stamp,
        "displaced": plan.displaced,
        "overwriting": plan.overwriting,
    }
    page_bounds = np.array(plan.paged.bounds) - plan.paged.bounds[0]
    columns = {"bounds": plan.bounds, "duplicates": plan.duplicates, "page_bounds": page_bounds}
    with folder.create(plan_name(plan.terms.edition)) as sink:
        sink.write(pack_columns(header, columns))
        plan.paged.copy_to(sink)


def read_terms(folder: Folder, edition: int = 0) -> Terms:
    return terms_in(ColumnFile(folder, plan_name(edition)))


def terms_in(file: ColumnFile) -> Terms:
    try:
        terms = Terms(**file.header["terms"])
    except (KeyError, TypeError) as error:
        raise damaged(file.label, "it does not describe a job") from error
    counts = (terms.edition, terms.first_shard, terms.first_line)
    tables = (terms.options, terms.facts, terms.libraries)
    sound = all(isinstance(each, int) and each >= 0 for each in counts)
    if (
        not sound
        or terms.first_shard > _MOST_SHARDS
        or not all(isinstance(each, dict) for each in tables)
    ):
        raise damaged(file.label, "it does not describe a job")
    return terms


def read_plan(folder: Folder, edition: int = 0) -> Plan:
    file = ColumnFile(folder, plan_name(edition))
    terms, header = terms_in(file), file.header
    if not isinstance(header.get("weight"), int):
        raise damaged(file.label, "it does not describe a job")
    bounds = (file["page_bounds"] + file.end).tolist()
    paged = PagedInputs(folder.open(plan_name(edition)), bounds, file.label)
    rest = header.get("table"), bool(header.get("displaced")), bool(header.get("overwriting"))
    return Plan(terms, header["weight"], file["bounds"], file["duplicates"], paged, *rest)
