"""The names of a dataset's files."""

import re

MANIFEST = "manifest.json"
CARD = "README.md"
REJECTED = "rejected.jsonl"
INDEX_FOLDER = "index"
PLAN = f"{INDEX_FOLDER}/plan.idx"
SHARD_TABLE = f"{INDEX_FOLDER}/shards.idx"

_NUMBERED = re.compile(r"shard-([0-9]{6,})\.(?:tar|idx)")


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
