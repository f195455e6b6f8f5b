"""The names of a dataset's files."""

import re

MANIFEST = "manifest.json"
CARD = "README.md"
REJECTED = "rejected.jsonl"
INDEX_FOLDER = "index"
PLAN = f"{INDEX_FOLDER}/plan.idx"
ASSETS = f"{INDEX_FOLDER}/assets.idx"

_NUMBERED = re.compile(r"shard-([0-9]{6,})\.(?:tar|idx)")
_LATER_PLAN = re.compile(r"plan-([1-9][0-9]{0,8})\.idx")


def plan_name(edition: int) -> str:
    """A dataset's first edition is 0, and each append makes the next."""
    return f"{INDEX_FOLDER}/plan-{edition}.idx" if edition else PLAN


def table_name(edition: int) -> str:
    return f"{INDEX_FOLDER}/shards-{edition}.idx" if edition else f"{INDEX_FOLDER}/shards.idx"


def edition_of_plan(file_name: str) -> int | None:
    match = _LATER_PLAN.fullmatch(file_name)
    return int(match[1]) if match else None


def shard_name(number: int) -> str:
    return f"shard-{number:06d}.tar"


def index_name(number: int) -> str:
    return f"{INDEX_FOLDER}/shard-{number:06d}.idx"


def shard_number(file_name: str) -> int | None:
    """The number in the file name of a shard or its index; None for any other name."""
    match = _NUMBERED.fullmatch(file_name)
    return int(match[1]) if match else None


def record_key(shard: int, record: int) -> str:
    return f"{shard:06d}_{record:06d}"


def shard_of_key(key: str) -> int:
    return int(key.partition("_")[0])
