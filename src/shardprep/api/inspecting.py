"""Looking at a dataset without reading samples, and so without importing torch."""

import dataclasses
import os
import urllib.parse
from collections.abc import Callable
from typing import Any

from shardprep.errors import DamagedDataError, DatasetError, OptionError
from shardprep.format.damage import CURE
from shardprep.format.manifest import FORMAT_VERSION, read_manifest
from shardprep.format.shard_table import ShardTable
from shardprep.read.statistics import length_histogram, shaped_names, shapes_of
from shardprep.read.verify import find_faults
from shardprep.storage import WORK, LocalFolder, Location, open_folder


def info(path: Location) -> dict[str, Any]:
    """A dataset's recipe, options, counts, size and lengths, as JSON values."""
    folder = open_folder(path)
    manifest = read_manifest(folder)
    described = {**dataclasses.asdict(manifest), "format_version": FORMAT_VERSION}
    if "audio_microseconds" in manifest.counts:
        described["hours"] = manifest.counts["audio_microseconds"] / 3.6e9
    if histogram := length_histogram(ShardTable(folder, manifest)):
        described["lengths"] = histogram
    return described


def write_shape_files(path: Location, out: Location) -> list[str]:
    """Write ESPnet's NAME_shape for each array of a speech dataset, and return their paths."""
    folder, target = open_folder(path), LocalFolder(os.fspath(out))
    table = ShardTable(folder, read_manifest(folder))
    names = shaped_names(table)
    if not names:
        raise OptionError(f"{folder.label()} has no shapes: only speech arrays have them.")
    files = [urllib.parse.quote(name, safe=" ") + "_shape" for name in names]
    try:
        for name, file in zip(names, files, strict=True):
            with target.create(file) as sink:
                for sample_id, shape in shapes_of(table, name):
                    sink.write(_shape_line(sample_id, shape))
    finally:
        target.remove_if_empty(WORK)
    return list(map(target.label, files))


def _shape_line(sample_id: str, shape: list[int]) -> bytes:
    if sample_id.split() != [sample_id]:
        raise DatasetError(
            f"the id {sample_id!r} holds a space, which a shape file cannot.\n"
            "Prepare the dataset from a wav.scp whose ids have none."
        )
    return f"{sample_id} {','.join(map(str, shape))}\n".encode("utf-8", "surrogateescape")


def verify(path: Location, *, advanced: Callable[[int], object] = lambda size: None) -> None:
    """Read a whole dataset, and raise an error that names every damaged file.

    `advanced` hears the size of each shard that has been checked.
    """
    folder = open_folder(path)
    if faults := find_faults(folder, advanced):
        lines = [f"{folder.label()} is damaged:", *(f"  {fault}" for fault in faults), CURE]
        raise DamagedDataError("\n".join(lines))
