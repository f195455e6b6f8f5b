"""Whether the reader's start and its memory grow with the dataset, or with the epochs."""

import shutil
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import shardprep
from scripts.bench.kinds import NAFLEX, TRIPLES, Kind, share_of
from scripts.bench.probes import first_batch, in_fresh_process, peaks_of_epochs
from scripts.bench.results import Results, Row, Target
from scripts.bench.simulated import describe, link_shards, simulate
from scripts.bench.stores import Store, local_store

KINDS = (NAFLEX, TRIPLES)
SAMPLES, GROWTH = 1_000_000, 100
RANKS, OTHER_RANKS = 8, 6
LATE = 0.9
EPOCHS = 10

# Whether it resumes, and on how many ranks.
_STARTS = {
    "first batch": (False, RANKS),
    "resuming": (True, RANKS),
    f"resuming on {OTHER_RANKS} ranks": (True, OTHER_RANKS),
}


def run(options: Namespace, scratch: Path) -> Results:
    rows: list[Row] = []
    corpora = []
    samples = max(10_000, round(share_of(options) * SAMPLES))
    for kind in KINDS:
        folder = scratch / "simulated"
        sizes = samples, GROWTH * samples
        datasets = [link_shards(simulate(kind, size, folder / str(size))) for size in sizes]
        corpora += map(describe, datasets)
        rows += _start_rows(kind, datasets, options.repeats)
        shutil.rmtree(folder)
    with local_store(scratch) as store:
        for kind in KINDS:
            rows += _epoch_rows(store, kind, kind.prepare_usual(options, scratch))
    corpus = (
        f"Simulated datasets ({'; '.join(corpora)}), warm page cache. The last of {RANKS} ranks"
        f" starts in a fresh process, or resumes at {LATE:.0%} of an epoch. Epochs are of real"
        f" datasets, the bucket {store.server.kind}. Time and memory leave out the imports."
    )
    return Results(corpus, "sample", rows, [])


def _start_rows(kind: Kind, datasets: list[Path], repeats: int) -> list[Row]:
    rows = []
    for start, (resumes, ranks) in _STARTS.items():
        print(f"Timing {kind.recipe}, {start}", file=sys.stderr)
        states = {each: _late_state(kind, each) if resumes else None for each in datasets}
        place = {"batch_size": kind.batch_size, "rank": ranks - 1, "world_size": ranks}
        rounds = [
            [in_fresh_process(first_batch, *pair, **place) for pair in states.items()]
            for _ in range(repeats)
        ]
        seconds, memory = np.array(rounds).T
        for name, (small, large), unit in (
            ("time", 1e3 * seconds, " ms"),
            ("memory", memory / 1e6, " MB"),
        ):
            label = f"{kind.recipe}, {start}: {name}"
            rows += [
                Row(f"{label} at {GROWTH}x the samples", large / small, Target("at most", 3)),
                Row(f"{label}, smaller dataset", small, unit=unit),
                Row(f"{label}, larger dataset", large, unit=unit),
            ]
    return rows


def _late_state(kind: Kind, dataset: Path) -> dict[str, Any]:
    loader = shardprep.loader(dataset, kind.batch_size, shuffle=True, rank=0, world_size=RANKS)
    loader.skip_to_batch(int(LATE * len(loader)), RANKS * kind.batch_size)
    return loader.state_dict()


def _epoch_rows(store: Store, kind: Kind, dataset: Path) -> list[Row]:
    openers = {
        "disk": partial(shardprep.open, dataset),
        "bucket": partial(shardprep.open, store.upload(dataset), storage_options=store.options),
    }
    rows = []
    for place, opener in openers.items():
        print(f"Watching memory, {kind.recipe} from a {place}", file=sys.stderr)
        imports, peaks = in_fresh_process(
            peaks_of_epochs, opener, EPOCHS, batch_size=kind.batch_size
        )
        first, last = peaks[0] - imports, peaks[-1] - imports
        label = f"{kind.recipe}, from a {place}: peak memory in epoch"
        rows += [
            Row(f"{label} {EPOCHS} over epoch 1", last / first, Target("at most", 1.05)),
            Row(f"{label} {EPOCHS} over epoch 1, with the imports", peaks[-1] / peaks[0]),
            Row(f"{label} 1", first / 1e6, unit=" MB"),
        ]
    return rows
