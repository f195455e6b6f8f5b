"""Datasets too large to prepare: a real manifest and shard table, whose shards are all one shard.

The reader cannot tell. It loads, checks and keeps each shard's index as if no other were alike.
"""

import dataclasses
import math
import os
import shutil
from pathlib import Path

import shardprep
from scripts.bench.kinds import Kind
from shardprep.format.columns import packed_checksum
from shardprep.format.layout import INDEX_FOLDER, MANIFEST, index_name, shard_name, table_name
from shardprep.format.manifest import pack_manifest, read_manifest
from shardprep.format.shard_index import ShardIndex, ShardRow
from shardprep.format.shard_table import pack_shard_table
from shardprep.storage import open_folder
from shardprep.write.cuts import default_shard_size
from shardprep.write.plan import read_plan

_PILOT_SHARE = 0.02
_MOST_LINKS = 60_000  # ext4 allows a file 65,000 names.


def simulate(kind: Kind, samples: int, folder: Path) -> Path:
    """About `samples`, in shards of the count and size that the writer would choose.

    Only the first shard's files are there, until `link_shards` adds the others.
    """
    inputs = round(_PILOT_SHARE * kind.inputs)
    pilot = kind.prepare(inputs, folder.with_name(f"{folder.name}-pilot"))
    growth = samples / shardprep.info(pilot)["samples"]
    weight = round(growth * read_plan(open_folder(pilot)).weight)
    shards = math.ceil(weight / default_shard_size(weight))
    one = folder.with_name(f"{folder.name}-shard")
    kind.prepare(round(growth * inputs / shards), one, "--shard-size", "100GB")
    repeat_first_shard(one, samples, folder)
    shutil.rmtree(pilot)
    shutil.rmtree(one)
    return folder


def repeat_first_shard(dataset: Path, samples: int, folder: Path) -> Path:
    """A dataset that lists another's first shard until it has about `samples`."""
    source = open_folder(dataset)
    index = ShardIndex(source, 0)
    count = max(1, round(samples / index.totals.samples))
    table = pack_shard_table([ShardRow(index.totals, index.checksum, index.lines)] * count, [])
    manifest = dataclasses.replace(
        read_manifest(source),
        samples=count * index.totals.samples,
        records=count * index.totals.records,
        bytes=count * index.totals.bytes,
        shards=count,
        counts={name: count * value for name, value in index.counts.items()},
        fingerprint=f"{packed_checksum(table):016x}",
    )
    (folder / INDEX_FOLDER).mkdir(parents=True)
    (folder / table_name(0)).write_bytes(table)
    (folder / MANIFEST).write_bytes(pack_manifest(manifest))
    for name in (shard_name(0), index_name(0)):
        os.link(dataset / name, folder / name)
    return folder


def link_shards(dataset: Path) -> Path:
    """Give every shard in the table its tar and index, as hard links."""
    for name in (shard_name, index_name):
        original = dataset / name(0)
        for number in range(1, read_manifest(open_folder(dataset)).shards):
            if number % _MOST_LINKS:
                os.link(original, dataset / name(number))
            else:
                original = shutil.copyfile(original, dataset / name(number))
    return dataset


def describe(dataset: Path) -> str:
    manifest = read_manifest(open_folder(dataset))
    size = manifest.bytes / manifest.shards / 1e6
    return f"{manifest.recipe}, {manifest.samples:,} in {manifest.shards:,} shards of {size:.3g} MB"
