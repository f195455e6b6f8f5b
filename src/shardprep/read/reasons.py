"""A dataset's rejections, grouped by their reasons."""

import itertools
import re
from typing import Any

from shardprep.format.shard_table import ShardTable
from shardprep.interface import Rejection
from shardprep.storage import Folder
from shardprep.storage.parallel import map_requests

_MOST_GROUPS = 1000
_PATH_BEFORE = re.compile(r"^(?:(?!: ).)*[./]\w+(?::\d+)?: ")
_PARTICULARS = re.compile(
    r"""(?<!\w)'(?:[^'\\]|\\.)*'(?!\w)|"(?:[^"\\]|\\.)*"|\(.*\)|\S*\w[/.]\w*[a-z]\w*|\S*\d[\w.]*"""
)


def kind_of(reason: str) -> str:
    """The reason without the names and numbers that set one input apart from the next."""
    return _PARTICULARS.sub("…", _PATH_BEFORE.sub("", reason[:300]))


def group_rejections(folder: Folder, table: ShardTable) -> list[dict[str, Any]]:
    """The commonest first, each with its count, and its first rejection's reason as the example."""

    def read(number: int) -> list[Rejection]:
        return table.index(number).rejections()

    groups: dict[str, dict[str, Any]] = {}
    shards = (number for number in range(len(table)) if table.totals(number).rejected)
    for rejection in itertools.chain.from_iterable(map_requests(folder, read, shards)):
        kind = kind_of(rejection.reason)
        kind = kind if kind in groups or len(groups) < _MOST_GROUPS else "other reasons"
        group = groups.setdefault(kind, {"reason": kind, "count": 0, "example": rejection.reason})
        group["count"] += 1
    return sorted(groups.values(), key=lambda group: -group["count"])
