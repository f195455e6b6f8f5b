"""Reading from object storage: the bytes that ranks fetch, and what latency costs."""

import sys
from argparse import Namespace
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

import shardprep
from scripts.bench.bucket_latency import latency_rows
from scripts.bench.kinds import KINDS, Kind
from scripts.bench.results import Results, Row, Target
from scripts.bench.stores import Store, local_store

RANKS = 8
_TARGET = Target("at most", 1.2)


def run(options: Namespace, scratch: Path) -> Results:
    rows: list[Row] = []
    corpora = []
    with local_store(scratch) as store:
        for kind in KINDS:
            dataset = kind.prepare_usual(options, scratch)
            info = shardprep.info(dataset)
            corpora.append(f"{kind.recipe}, {info['samples']:,} in {info['bytes'] / 1e6:,.0f} MB")
            rows += _fetched_rows(store, kind, dataset)
        latency, timings, note = latency_rows(store, options, scratch)
    corpus = (
        f"{store.server.kind} on loopback, behind a proxy, with no cache. Bytes: {RANKS} ranks each"
        f" open the dataset and read a shuffled epoch ({'; '.join(corpora)}). A mix is of the"
        f" dataset and a copy. {note}"
    )
    return Results(corpus, "sample", rows + latency, timings)


def _fetched_rows(store: Store, kind: Kind, dataset: Path) -> list[Row]:
    print(f"Counting bytes, {kind.recipe}", file=sys.stderr)
    url, size = store.upload(dataset), shardprep.info(dataset)["bytes"]
    alone = partial(shardprep.open, url, storage_options=store.options)
    # Opened twice, it is two datasets that share no index and no request.
    mixed = partial(shardprep.mix, [url, url], storage_options=store.options)
    cases = {
        f"batches of {kind.batch_size:,}": (alone, kind.batch_size, size),
        f"batches of {kind.large_batch_size:,}": (alone, kind.large_batch_size, size),
        "a mix": (mixed, kind.batch_size, 2 * size),
    }
    return [
        Row(
            f"Bytes fetched: {kind.recipe}, {case}", _fetched(store, source, batch) / whole, _TARGET
        )
        for case, (source, batch, whole) in cases.items()
    ]


def _fetched(store: Store, open_file: Callable[[], object], batch_size: int) -> int:
    """The bodies of all replies. The order ignores timing, so the ranks can take turns."""
    store.proxy.reset()
    for rank in range(RANKS):
        deque(shardprep.loader(open_file(), batch_size, True, rank=rank, world_size=RANKS), 0)
    return store.proxy.counts().body_bytes
