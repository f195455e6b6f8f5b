"""Trials of reading a dataset: through the loader, and at the ceiling that the kernel sets."""

import os
import random
import tarfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

import shardprep
from scripts.bench.timing import Trial


def loader_trial(label: str, dataset: Path, epochs: int, **options: Any) -> Trial:
    """Whole shuffled epochs. `options` are those of `shardprep.loader`."""
    loader = shardprep.loader(dataset, shuffle=True, **options)

    def read(epochs: int) -> None:
        for _ in range(epochs):
            for _batch in loader:
                pass

    # The untimed epoch brings back any pages that other trials pushed out of the cache.
    return Trial(label, lambda: read(epochs), epochs * len(loader.dataset), reset=lambda: read(1))


def pread_trial(label: str, dataset: Path, suffix: str, epochs: int, batch_size: int) -> Trial:
    """Members that end in `suffix`, shuffled, into one reused batch: no index and no checksum."""
    shards = sorted(dataset.glob("*.tar"))
    spans: list[tuple[int, int, int]] = []
    for number, shard in enumerate(shards):
        with tarfile.open(shard) as tar:
            members = (member for member in tar if member.name.endswith(suffix))
            spans += [(number, member.offset_data, member.size) for member in members]
    random.Random(0).shuffle(spans)
    batch = np.ones((batch_size, max(size for _, _, size in spans)), np.uint8)
    reads = [
        (number, [batch[place % batch_size, :size]], offset)
        for place, (number, offset, size) in enumerate(spans)
    ]

    def read() -> None:
        with ExitStack() as stack:
            files = [stack.enter_context(shard.open("rb", 0)).fileno() for shard in shards]
            for _ in range(epochs):
                for number, buffers, offset in reads:
                    os.preadv(files[number], buffers, offset)

    return Trial(label, read, epochs * len(reads))
