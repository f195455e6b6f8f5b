"""Checking every byte of a dataset against its checksums."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from xxhash import xxh3_64

from shardprep.errors import DatasetError, MissingFileError
from shardprep.format.columns import ColumnFile
from shardprep.format.layout import plan_name, shard_name, shard_number
from shardprep.format.manifest import Manifest, read_manifest
from shardprep.format.shard_table import ShardTable
from shardprep.storage import Folder

_CHUNK = 1 << 22
_THREADS = 4


def find_faults(folder: Folder, advanced: Callable[[int], object]) -> list[str]:
    """A line for each file that is damaged, missing or surplus. `advanced` hears bytes checked."""
    manifest = read_manifest(folder)
    table = ShardTable(folder, manifest)
    faults = []
    pool = ThreadPoolExecutor(_THREADS)
    try:
        checks = pool.map(lambda number: _check(folder, table, number), range(len(table)))
        for number, found in enumerate(checks):
            faults += found
            advanced(table.totals(number).bytes)
    finally:
        pool.shutdown(cancel_futures=True)
    expected = set(
        map(shard_name, [*table.with_samples(), *_being_appended(folder, manifest, table)])
    )
    return faults + [
        f"{folder.label(name)} is not part of the dataset, but other readers would take it."
        for name in folder.names()
        if shard_number(name) is not None and name not in expected
    ]


def _being_appended(folder: Folder, manifest: Manifest, table: ShardTable) -> range:
    try:
        planned = len(ColumnFile(folder, plan_name(manifest.appends + 1))["bounds"]) - 1
    except DatasetError:
        planned = 0
    return range(len(table), len(table) + planned)


def _check(folder: Folder, table: ShardTable, number: int) -> list[str]:
    faults = []
    try:
        table.index(number).check()
    except DatasetError as error:
        faults.append(str(error).splitlines()[0])
    totals, name = table.totals(number), shard_name(number)
    if not totals.samples:
        return faults
    size = folder.size(name)
    if size is None:
        faults.append(f"{folder.label(name)} is missing.")
    elif size != totals.bytes:
        faults.append(f"{folder.label(name)} has {size:,} bytes, not {totals.bytes:,}.")
    elif _checksum(folder, name, size) != totals.checksum:
        faults.append(f"{folder.label(name)} fails its checksum.")
    return faults


def _checksum(folder: Folder, name: str, size: int) -> int | None:
    digest = xxh3_64()
    buffer = memoryview(bytearray(min(size, _CHUNK)))
    try:
        file = folder.open(name)
        for offset in range(0, size, _CHUNK):
            digest.update(buffer[: file.read_into(offset, buffer[: size - offset])])
    except MissingFileError:
        return None
    return digest.intdigest()
