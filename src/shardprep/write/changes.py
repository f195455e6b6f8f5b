"""Putting into words how one job differs from another."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

from shardprep.interface import Input
from shardprep.interface.options import flag
from shardprep.write.plan import Plan, Terms

_LOOK_AHEAD = 1000


def same_job(old: Terms, new: Terms) -> bool:
    return old.job == new.job and old.times_digest == new.times_digest


def describe_changes(old: Plan, new: Plan) -> list[str]:
    before, after = old.terms, new.terms
    if before.recipe != after.recipe:
        return [f"it was made by prep {before.recipe}, not prep {after.recipe}"]
    if before.recipe_version != after.recipe_version:
        return [f"it was made by version {before.recipe_version} of the recipe, which has changed"]
    changes = [f"{flag(name)} {change}" for name, change in _differ(_flags(before), _flags(after))]
    if (before.inputs_digest, before.times_digest) != (after.inputs_digest, after.times_digest):
        changes += _input_changes(old, new) if before.limit == after.limit else []
    return changes or [f"{name} {change}" for name, change in _differ(before.facts, after.facts)]


def describe_library_changes(old: Terms, new: Terms) -> list[str]:
    return [f"{name} {change}" for name, change in _differ(old.libraries, new.libraries)]


def _flags(terms: Terms) -> dict[str, Any]:
    return {
        **terms.options,
        "shard_size": terms.shard_size,
        "limit": terms.limit,
        "compress": terms.compress,
    }


def _differ(old: dict[str, Any], new: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name in {**old, **new}:
        if old.get(name) != new.get(name):
            yield name, f"was {_show(old.get(name))}, and is now {_show(new.get(name))}"


def _show(value: Any) -> str:
    if value is None:
        return "not set"
    return value if isinstance(value, str) else json.dumps(value)


def _input_changes(old: Plan, new: Plan) -> list[str]:
    changes = []
    if old.input_count != new.input_count:
        changes.append(f"there were {old.input_count:,} inputs, and are now {new.input_count:,}")
    olds, news = old.inputs(), new.inputs()
    for before, after in itertools.zip_longest(olds, news):
        # Weights follow from the options, whose changes are named already.
        if before and after and before._replace(weight=0) == after._replace(weight=0):
            continue
        return [*changes, _first_change(before, after, news)]
    return changes


def _first_change(before: Input | None, after: Input | None, later: Iterator[Input]) -> str:
    if before and after and before.source == after.source:
        for was, now in zip(before.files, after.files, strict=False):
            if was.path == now.path and was.size != now.size:
                return f"{now.path} had {was.size:,} bytes, and now has {now.size:,}"
            if was.path == now.path and was != now:
                return f"{now.path} has another modification time"
        return f"{after.source} has changed"
    upcoming = {item.source for item in itertools.islice(later, _LOOK_AHEAD)}
    if before and before.source not in upcoming:
        return f"{before.source} is gone"
    assert after
    return f"{after.source} is new"
