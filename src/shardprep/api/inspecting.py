"""`shardprep.info` and `shardprep.verify`. Neither imports torch."""

import dataclasses
from collections.abc import Callable
from typing import Any

from shardprep.errors import DamagedDataError
from shardprep.format.damage import CURE
from shardprep.format.manifest import FORMAT_VERSION, read_manifest
from shardprep.read.verify import find_faults
from shardprep.storage import Location, open_folder


def info(path: Location) -> dict[str, Any]:
    """A dataset's recipe, options, counts and size, as JSON values."""
    manifest = read_manifest(open_folder(path))
    return {**dataclasses.asdict(manifest), "format_version": FORMAT_VERSION}


def verify(path: Location, *, advanced: Callable[[int], object] = lambda size: None) -> None:
    """Read a whole dataset, and raise an error that names every damaged file.

    `advanced` hears the size of each shard that has been checked.
    """
    folder = open_folder(path)
    if faults := find_faults(folder, advanced):
        lines = [f"{folder.label()} is damaged:", *(f"  {fault}" for fault in faults), CURE]
        raise DamagedDataError("\n".join(lines))
