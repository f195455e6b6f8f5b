"""The plan: every input, and the shard that it goes to. It fixes a job before any work starts."""

import dataclasses
import itertools
import json
import sys
from array import array
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest, xxh3_128_digest

from shardprep.errors import SourceError
from shardprep.format import compression
from shardprep.format.columns import ColumnFile, join_strings, pack_columns
from shardprep.format.ids import encode_id
from shardprep.format.layout import PLAN
from shardprep.interface import Input, Recipe, Survey
from shardprep.storage import Folder
from shardprep.write.cuts import cut_shards
from shardprep.write.pages import PAGE_INPUTS, PagedInputs, PageWriter
from shardprep.write.settings import Settings


@dataclasses.dataclass(frozen=True)
class Terms:
    """Everything that decides a dataset's bytes."""

    recipe: str
    recipe_version: int
    options: dict[str, Any]
    facts: dict[str, Any]
    shard_size: int | None
    limit: int | None
    compress: compression.Compression
    inputs_digest: str
    times_digest: str
    libraries: dict[str, str]

    @property
    def job(self) -> str:
        """A digest that is the same for a copy of the source, and on any machine."""
        lasting = {**vars(self), "times_digest": None, "libraries": None}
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

    @property
    def shard_count(self) -> int:
        return len(self.bounds) - 1

    @property
    def input_count(self) -> int:
        return int(self.bounds[-1])

    def shard_range(self, number: int) -> range:
        return range(*self.bounds[number : number + 2].tolist())

    def shard_inputs(self, number: int) -> list[Input]:
        positions = self.shard_range(number)
        inputs = [self.paged[position] for position in positions]
        low, high = self.duplicates[0].searchsorted([positions.start, positions.stop])
        for first, repeat in sorted(self.duplicates[::-1, low:high].T.tolist()):
            item = inputs[repeat - positions.start]
            problem = f"its id {item.id!r} is already that of {self.paged[first].source}"
            inputs[repeat - positions.start] = item._replace(problem=problem)
        return inputs

    def inputs(self) -> Iterator[Input]:
        return map(self.paged.__getitem__, range(self.input_count))


def make_plan(
    recipe: Recipe, source: str, settings: Settings, survey: Survey, found: Callable[[int], None]
) -> Plan:
    """Scan a source. `found` hears the count of inputs as it grows."""
    most = min(settings.limit or sys.maxsize, sys.maxsize)
    survey.limit, survey.shard_size = settings.limit, settings.shard_bytes()
    scanned = itertools.islice(recipe.scan(source, survey), most)
    writer = PageWriter()
    weights = array("q")
    id_hashes = bytearray()
    usable = bytearray()
    while page := list(itertools.islice(scanned, PAGE_INPUTS)):
        writer.add_page(page)
        weights.extend(0 if item.problem else item.weight for item in page)
        id_hashes += b"".join(xxh3_128_digest(encode_id(item.id)) for item in page)
        usable.extend(item.problem is None for item in page)
        found(len(weights))
    if not weights:
        raise SourceError(f"{source} holds no input for prep {recipe.name}.\nCheck the path.")
    terms = Terms(
        recipe=recipe.name,
        recipe_version=recipe.version,
        options=recipe.options(),
        facts=json.loads(json.dumps(survey.facts)),
        shard_size=settings.shard_bytes(),
        limit=settings.limit,
        compress=settings.compress,
        inputs_digest=writer.content_digest.hexdigest(),
        times_digest=writer.times_digest.hexdigest(),
        libraries=recipe.libraries()
        | (compression.library_versions() if settings.compress == "zstd" else {}),
    )
    bounds = cut_shards(np.frombuffer(weights, np.int64), terms.shard_size)
    duplicates = _find_duplicates(np.frombuffer(id_hashes, "S16"), np.frombuffer(usable, bool))
    return Plan(terms, sum(weights), bounds, duplicates, PagedInputs(writer.pages))


def _find_duplicates(hashes: NDArray[np.bytes_], usable: NDArray[np.bool_]) -> NDArray[np.int64]:
    order = np.argsort(hashes, kind="stable")
    order = order[usable[order]]
    ordered = hashes[order]
    repeats = np.flatnonzero(ordered[1:] == ordered[:-1]) + 1
    pairs = np.stack([order[repeats], order[ordered.searchsorted(ordered[repeats])]])
    return pairs[:, np.argsort(pairs[0])]


def pack_plan(plan: Plan) -> bytes:
    page_bounds, pages = join_strings(plan.paged.pages)
    return pack_columns(
        {"terms": vars(plan.terms), "weight": plan.weight},
        {
            "bounds": plan.bounds,
            "duplicates": plan.duplicates,
            "page_bounds": page_bounds,
            "pages": pages,
        },
    )


def read_terms(folder: Folder) -> Terms:
    return Terms(**ColumnFile(folder, PLAN).header["terms"])


def read_plan(folder: Folder) -> Plan:
    file = ColumnFile(folder, PLAN)
    edges = itertools.pairwise(file["page_bounds"].tolist())
    paged = PagedInputs([file["pages"][start:stop].tobytes() for start, stop in edges])
    terms = Terms(**file.header["terms"])
    return Plan(terms, file.header["weight"], file["bounds"], file["duplicates"], paged)
