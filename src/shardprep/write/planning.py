"""Making a plan, in memory that does not grow with the inputs."""

import itertools
import json
import sys
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from shardprep.errors import SourceError
from shardprep.format import compression
from shardprep.format.assets import assets_checksum
from shardprep.format.members import encode_id
from shardprep.interface import Input, Recipe, Survey
from shardprep.interface.recipe import options_like
from shardprep.write.cuts import cut_shards
from shardprep.write.pages import PageWriter, pages_of
from shardprep.write.plan import IN_THE_DATASET, Plan, Terms
from shardprep.write.settings import Settings
from shardprep.write.spill import KeyLog, Spill

_WEIGHT_BYTES_AT_ONCE = 1 << 19
_NOT_ALWAYS_RECORDED = ("tokenizers",)  # The first release left it out for speech.


def scan_inputs(
    recipe: Recipe, source: str, settings: Settings, survey: Survey, found: Callable[[int], None]
) -> Generator[Input, None, None]:
    """`found` hears the count of inputs as it grows."""
    survey.limit, survey.shard_size = settings.limit, settings.shard_bytes()
    survey.input_timeout = settings.input_timeout + recipe.seconds_of_waiting
    most, count = min(settings.limit or sys.maxsize, sys.maxsize), 0
    for page in pages_of(itertools.islice(recipe.scan(source, survey), most)):
        count += len(page)
        found(count)
        yield from page
    if not count and not (recipe.numbered and survey.earlier):
        raise SourceError(f"{source} holds no input for prep {recipe.name}.\nCheck the path.")


class Ids:
    """The ids that are taken, to find the inputs that repeat one."""

    def __init__(self) -> None:
        self._log = KeyLog("position")

    def add(self, input_id: str, position: int = IN_THE_DATASET) -> None:
        self._log.add(xxh3_128_digest(encode_id(input_id)), position)

    def duplicates(self) -> NDArray[np.int64]:
        found = []
        for rows in self._log.shares():
            keys, positions = rows["key"], rows["position"]
            repeats = np.flatnonzero((keys[1:] == keys[:-1]) & (positions[1:] >= 0)) + 1
            found.append(
                np.stack([positions[repeats], positions[keys.searchsorted(keys[repeats])]])
            )
        pairs = np.concatenate(found, axis=1)
        return pairs[:, np.argsort(pairs[0])]


def make_plan(
    recipe: Recipe,
    inputs: Iterator[Input],
    settings: Settings,
    survey: Survey,
    ids: Ids | None = None,
) -> Plan:
    writer, weights, total, count, ids = PageWriter(), Spill(), 0, 0, ids or Ids()
    for page in pages_of(inputs):
        writer.add_page(page)
        own = np.array([0 if item.problem else item.weight for item in page], np.int64)
        weights.add(own.tobytes())
        for position, item in enumerate(page, count):
            if item.problem is None:
                ids.add(item.id, position)
        total, count = total + int(own.sum()), count + len(page)
    terms = Terms(
        **options_in(recipe, settings),
        facts=json.loads(json.dumps(survey.facts)),
        inputs_digest=writer.content_digest.hexdigest(),
        times_digest=writer.times_digest.hexdigest(),
        mark=json.loads(json.dumps(survey.mark)),
        assets=assets_checksum(survey.assets),
    )
    chunks = (
        np.frombuffer(weights.read(start, _WEIGHT_BYTES_AT_ONCE), np.int64)
        for start in range(0, weights.size, _WEIGHT_BYTES_AT_ONCE)
    )
    bounds = cut_shards(chunks, total, terms.shard_size)
    return Plan(terms, total, bounds, ids.duplicates(), writer.inputs)


def options_in(recipe: Recipe, settings: Settings) -> dict[str, Any]:
    """The terms that are known before a scan."""
    return {
        "recipe": recipe.name,
        "recipe_version": recipe.version,
        "numbered": recipe.numbered,
        "options": recipe.options(),
        "shard_size": settings.shard_bytes(),
        "limit": settings.limit,
        "compress": settings.compress,
        "libraries": libraries_of(recipe, settings),
    }


def libraries_of(recipe: Recipe, settings: Settings) -> dict[str, str]:
    compressor = compression.library_versions() if settings.compress == "zstd" else {}
    return recipe.libraries() | compressor


def terms_like(recipe: Recipe, own: Terms, stored: Terms) -> Terms:
    """Return this run's terms, spelled like `stored` wherever they mean the same."""
    if own.recipe != stored.recipe:
        return own
    libraries = libraries_like(recipe, own.libraries, stored.libraries)
    return replace(own, options=options_like(recipe, stored.options), libraries=libraries)


def libraries_like(recipe: Recipe, own: dict[str, str], stored: dict[str, str]) -> dict[str, str]:
    """Return `own`, but as `stored` has it for the libraries that cannot be compared."""
    ignored = {*recipe.without_effect, *(set(_NOT_ALWAYS_RECORDED) - stored.keys())}
    compared = {name: version for name, version in own.items() if name not in ignored}
    return compared | {name: version for name, version in stored.items() if name in ignored}
