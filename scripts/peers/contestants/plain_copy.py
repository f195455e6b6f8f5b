"""The limit that the kernel sets on reading."""

import os
import random
import tarfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import shardprep
from scripts.peers.contestants.contestant import Contestant
from scripts.peers.names import COPY


class PlainCopy(Contestant):
    name = COPY
    form = (
        "`preadv` of the arrays in shardprep's shards, in random order, into one reused batch of"
        " their stored type: no index, checksum, conversion or padding."
    )

    def loader(self, workers):
        return _Copies(self.folder, self.workload.batch_size, workers)


class _Copies:
    def __init__(self, folder, batch_size, threads):
        self._files = [shard.open("rb", 0) for shard in sorted(folder.glob("*.tar"))]
        spans = []
        for file in self._files:
            with tarfile.open(file.name) as tar:
                arrays = (member for member in tar if member.name.endswith(".npy"))
                spans += [(file.fileno(), member.offset_data, member.size) for member in arrays]
        random.Random(0).shuffle(spans)
        sizes = [size for _, _, size in spans]
        room = max(batch_size * sum(sizes) // shardprep.info(folder)["samples"], *sizes)
        self._shares = [list(_reads(spans[first::threads], room)) for first in range(threads)]
        self._pool = ThreadPoolExecutor(threads)

    def __iter__(self):
        return self._pool.map(_copy, self._shares)


def _reads(spans, room):
    batch, start = np.ones(room, np.uint8), 0
    for file, offset, size in spans:
        start = start if start + size <= room else 0
        yield file, [batch[start : start + size]], offset
        start += size


def _copy(reads):
    for file, buffers, offset in reads:
        os.preadv(file, buffers, offset)
