"""One rank's throughput from a bucket, with and without a delay on every request."""

import itertools
import math
from argparse import Namespace
from collections import deque
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import shardprep
from scripts.bench.kinds import KINDS, Kind, share_of
from scripts.bench.probes import in_fresh_process, peak_of_reading
from scripts.bench.results import Row, Target
from scripts.bench.simulated import describe, simulate
from scripts.bench.stores import Store, open_simulated
from scripts.bench.timing import Timing, Trial, time_trials

DELAY = 0.03
SAMPLES = 10_000_000
# Several times what the reader holds, so that what it has fetched ahead cannot carry it.
TIMED_BYTES = {"naflex": 1.5e9, "patches": 1.5e9, "triples": 0.3e9}
_UNTIMED_SHARE = 0.15
_TARGET = Target("at least", 0.7)


def latency_rows(
    store: Store, options: Namespace, scratch: Path
) -> tuple[list[Row], list[Timing], str]:
    if store.server.kind != "seaweedfs":
        unmeasured = [_ratio_row(kind, math.nan) for kind in KINDS]
        return unmeasured, [], "For throughput put `weed` on PATH: moto is too slow to show delays."
    rows: list[Row] = []
    rates: list[Timing] = []
    corpora = []
    share = share_of(options)
    for kind in KINDS:
        dataset = simulate(kind, round(share * SAMPLES), scratch / f"{kind.recipe}-simulated")
        size = share * TIMED_BYTES[kind.recipe]
        own, timings = _measure(store, kind, dataset, size, options.repeats)
        rows += own
        rates += timings
        corpora.append(f"{size / 1e6:,.0f} MB of {describe(dataset)}")
    note = (
        f"Throughput: wall time of one rank in mid-epoch, on simulated datasets"
        f" ({'; '.join(corpora)}). Memory leaves out the imports."
    )
    return rows, rates, note


def _ratio_row(kind: Kind, ratio: float) -> Row:
    return Row(f"Throughput with {1000 * DELAY:.0f} ms over without: {kind.recipe}", ratio, _TARGET)


def _measure(
    store: Store, kind: Kind, dataset: Path, size: float, repeats: int
) -> tuple[list[Row], list[Timing]]:
    manifest = shardprep.open(dataset).manifest
    sample_bytes = manifest.bytes / manifest.samples
    count = math.ceil(size / sample_bytes / kind.batch_size)
    open_dataset = partial(open_simulated, store.upload(dataset), store.options)
    batches = iter(())

    def begin(delay: float) -> None:
        nonlocal batches
        loop.close()  # Or the last trial's downloads would compete with this one's.
        store.proxy.configure(delay=delay)
        loader = shardprep.loader(open_dataset(), kind.batch_size, shuffle=True)
        batches = loop.enter_context(closing(iter(loader)))
        read(math.ceil(_UNTIMED_SHARE * count))

    def read(count: int) -> None:
        deque(itertools.islice(batches, count), 0)

    trials = {
        f"{1000 * delay:.0f} ms": Trial(
            f"Reading {kind.recipe}, {1000 * delay:.0f} ms added",
            partial(read, count),
            count * kind.batch_size,
            reset=partial(begin, delay),
        )
        for delay in (0, DELAY)
    }
    with ExitStack() as loop:
        begin(0)
        read(count)  # Or the first trial would pay for a cold server, and flatter the ratio.
        timings = time_trials(trials, repeats)
    store.proxy.reset()
    ranks = math.ceil(manifest.bytes / size)  # So many that a rank's whole share can be read.
    peak = in_fresh_process(
        peak_of_reading, open_dataset, batch_size=kind.batch_size, rank=0, world_size=ranks
    )
    requests, fetched, _ = store.proxy.counts()
    prompt, delayed = timings.values()
    rows = [
        _ratio_row(kind, prompt.wall / delayed.wall),
        *(
            Row(
                f"Throughput with {name}: {kind.recipe}",
                sample_bytes / each.wall / 1e6,
                unit=" MB/s",
            )
            for name, each in timings.items()
        ),
        Row(f"Requests per GB: {kind.recipe}", 1e9 * requests / fetched, unit=""),
        Row(
            f"Bytes fetched by 1 of {ranks:,} ranks: {kind.recipe}",
            fetched * ranks / manifest.bytes,
        ),
        Row(f"Peak memory: {kind.recipe}", peak / 1e6, unit=" MB"),
    ]
    return rows, [prompt, delayed]
