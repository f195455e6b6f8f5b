"""The reader in a bucket, at scale and as a shuffle, on large samples and on tiny ones."""

import math
import shutil
import sys
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import shardprep
from scripts.bench import jobs, simulated
from scripts.bench.bucket import DELAY, Bucket, local_bucket
from scripts.bench.jobs import Corpus, loader_trial
from scripts.bench.probes import first_batch, in_fresh_reader, peaks_of_epochs
from scripts.bench.processes import ChildProcess
from scripts.bench.report import Results, Row, Target, Timing
from scripts.bench.timing import Run, benchmark, time_trials

RANKS = 8


class Case(NamedTuple):
    corpus: Corpus
    inputs: int
    """These make a dataset of several windows, or a few hundred MB."""
    large_batch_size: int
    timed_bytes: int
    """This is several times what the reader holds, so what it has fetched ahead cannot carry it."""

    def prepare(self, run: Run) -> Path:
        return self.corpus.prepare(run.size(self.inputs), run.scratch / self.corpus.recipe)

    def simulate(self, samples: int, folder: Path) -> Path:
        return simulated.simulate(self.corpus, round(self.inputs / 50), samples, folder)


NAFLEX = Case(jobs.PHOTOS, 2100, large_batch_size=512, timed_bytes=1_500_000_000)
PATCHES = Case(jobs.FRAMES, 384, large_batch_size=2048, timed_bytes=1_500_000_000)
TRIPLES = Case(jobs.TRIPLES, 300_000, large_batch_size=4096, timed_bytes=300_000_000)
CASES = (NAFLEX, PATCHES, TRIPLES)


@benchmark
def buckets(run: Run) -> Results:
    """Count the bytes that ranks fetch, and measure what latency costs."""
    rows, rates, real, large = [], [], [], []
    with local_bucket(run.scratch / "server") as bucket:
        for case in CASES:
            info = shardprep.info(dataset := case.prepare(run))
            real.append(f"{info['recipe']}, {info['samples']:,} in {info['bytes'] / 1e6:,.0f} MB")
            rows += _fetched_rows(bucket, case, dataset)
        for case in CASES:
            if not bucket.is_fast:
                rows.append(_latency_row(case, math.nan))
                continue
            folder = run.scratch / f"{case.corpus.recipe}-simulated"
            dataset, size = case.simulate(run.size(10_000_000), folder), run.size(case.timed_bytes)
            own, timings = _measure_latency(bucket, case, dataset, size, run.repeats)
            rows += own
            rates += timings
            large.append(f"{size / 1e6:,.0f} MB of {simulated.describe(dataset)}")
    method = (
        f"{bucket.server.kind} on loopback, behind a proxy, with no cache. Bytes: {RANKS} ranks"
        f" each open the dataset and read a shuffled epoch ({'; '.join(real)}). A mix is of the"
        " dataset and a copy. "
    )
    if bucket.is_fast:
        method += (
            "Throughput: wall time of one rank in mid-epoch, on simulated datasets"
            f" ({'; '.join(large)}). Memory leaves out the imports."
        )
    else:
        method += "For throughput put `weed` on PATH: moto is too slow to show delays."
    return Results(method, "sample", rows, rates)


def _fetched_rows(bucket: Bucket, case: Case, dataset: Path) -> list[Row]:
    recipe, batch_size = case.corpus.recipe, case.corpus.batch_size
    print(f"Counting bytes, {recipe}", file=sys.stderr)
    url, size = bucket.upload(dataset), shardprep.info(dataset)["bytes"]
    alone = partial(shardprep.open, url, storage_options=bucket.options)
    # Opened twice, it is two datasets that share no index and no request.
    mixed = partial(shardprep.mix, [url, url], storage_options=bucket.options)

    def row(name: str, opener: Callable[[], object], batch: int, whole: int) -> Row:
        bucket.proxy.reset()
        for rank in range(RANKS):  # The order ignores timing, so the ranks can take turns.
            deque(shardprep.loader(opener(), batch, True, rank=rank, world_size=RANKS), 0)
        fetched = bucket.proxy.counts().body_bytes
        return Row(f"Bytes fetched: {recipe}, {name}", fetched / whole, Target("at most", 1.2))

    sizes = batch_size, case.large_batch_size
    rows = [row(f"batches of {each:,}", alone, each, size) for each in sizes]
    return [*rows, row("a mix", mixed, batch_size, 2 * size)]


def _latency_row(case: Case, ratio: float) -> Row:
    label = f"Throughput with {1000 * DELAY:.0f} ms over without: {case.corpus.recipe}"
    return Row(label, ratio, Target("at least", 0.7))


def _measure_latency(
    bucket: Bucket, case: Case, dataset: Path, size: int, repeats: int
) -> tuple[list[Row], list[Timing]]:
    recipe, batch_size = case.corpus.recipe, case.corpus.batch_size
    manifest = shardprep.open(dataset).manifest
    sample_bytes = manifest.bytes / manifest.samples
    count = math.ceil(size / sample_bytes / batch_size)
    opener = partial(simulated.open_simulated, bucket.upload(dataset), bucket.options)
    delays = {f"{1000 * delay:.0f} ms": delay for delay in (0, DELAY)}
    with ChildProcess() as reader:
        reading = reader, opener, batch_size, math.ceil(0.15 * count), count
        trials = {
            name: bucket.trial(f"Reading {recipe}, {name} added", delay, *reading)
            for name, delay in delays.items()
        }
        trials["0 ms"].measure()  # Or the first would pay for a cold server, and flatter the ratio.
        timings = time_trials(trials, repeats)
    bucket.proxy.reset()
    ranks = math.ceil(manifest.bytes / size)  # With so many, a rank's whole share can be read.
    place = {"batch_size": batch_size, "rank": 0, "world_size": ranks}
    imports, [peak] = in_fresh_reader(peaks_of_epochs, opener, 1, **place)
    requests, fetched, _ = bucket.proxy.counts()
    prompt, delayed = timings.values()
    rows = [
        _latency_row(case, prompt.wall / delayed.wall),
        *(
            Row(f"Throughput with {name}: {recipe}", sample_bytes / each.wall / 1e6, unit=" MB/s")
            for name, each in timings.items()
        ),
        Row(f"Requests per GB: {recipe}", 1e9 * requests / fetched, unit=""),
        Row(f"Bytes fetched by 1 of {ranks:,} ranks: {recipe}", fetched * ranks / manifest.bytes),
        Row(f"Peak memory: {recipe}", (peak - imports) / 1e6, unit=" MB"),
    ]
    return rows, [prompt, delayed]


_GROWTH, _OTHER_RANKS, _LATE, _EPOCHS = 100, 6, 0.9, 10


@benchmark
def scale(run: Run) -> Results:
    """Measure whether the reader's start and its memory grow with the dataset, or the epochs."""
    rows, corpora = [], []
    samples, folder = run.size(1_000_000, least=10_000), run.scratch / "simulated"
    for case in (NAFLEX, TRIPLES):
        sizes = samples, _GROWTH * samples
        datasets = [simulated.link_shards(case.simulate(n, folder / str(n))) for n in sizes]
        corpora += map(simulated.describe, datasets)
        rows += _start_rows(case.corpus, datasets, run.repeats)
        shutil.rmtree(folder)
    with local_bucket(run.scratch / "server") as bucket:
        for case in (NAFLEX, TRIPLES):
            rows += _epoch_rows(bucket, case.corpus, case.prepare(run))
    method = (
        f"Simulated datasets ({'; '.join(corpora)}), warm page cache. The last of {RANKS} ranks"
        f" starts in a fresh process, or resumes at {_LATE:.0%} of an epoch. Epochs are of real"
        f" datasets, the bucket {bucket.server.kind}. Time and memory leave out the imports."
    )
    return Results(method, "sample", rows)


def _start_rows(corpus: Corpus, datasets: list[Path], repeats: int) -> list[Row]:
    starts = {  # Each says whether it resumes, and on how many ranks.
        "first batch": (False, RANKS),
        "resuming": (True, RANKS),
        f"resuming on {_OTHER_RANKS} ranks": (True, _OTHER_RANKS),
    }
    rows = []
    for start, (resumes, ranks) in starts.items():
        print(f"Timing {corpus.recipe}, {start}", file=sys.stderr)
        states = {each: _late_state(corpus, each) if resumes else None for each in datasets}
        place = {"batch_size": corpus.batch_size, "rank": ranks - 1, "world_size": ranks}
        rounds = [
            [in_fresh_reader(first_batch, *pair, **place) for pair in states.items()]
            for _ in range(repeats)
        ]
        seconds, memory = np.array(rounds).T
        for name, (small, large), unit in (
            ("time", 1e3 * seconds, " ms"),
            ("memory", memory / 1e6, " MB"),
        ):
            label = f"{corpus.recipe}, {start}: {name}"
            rows += [
                Row(f"{label} at {_GROWTH}x the samples", large / small, Target("at most", 3)),
                Row(f"{label}, smaller dataset", small, unit=unit),
                Row(f"{label}, larger dataset", large, unit=unit),
            ]
    return rows


def _late_state(corpus: Corpus, dataset: Path) -> dict[str, Any]:
    loader = shardprep.loader(dataset, corpus.batch_size, shuffle=True, rank=0, world_size=RANKS)
    loader.skip_to_batch(int(_LATE * len(loader)), RANKS * corpus.batch_size)
    return loader.state_dict()


def _epoch_rows(bucket: Bucket, corpus: Corpus, dataset: Path) -> list[Row]:
    openers = {
        "disk": partial(shardprep.open, dataset),
        "bucket": partial(shardprep.open, bucket.upload(dataset), storage_options=bucket.options),
    }
    rows = []
    for place, opener in openers.items():
        print(f"Watching memory, {corpus.recipe} from a {place}", file=sys.stderr)
        imports, peaks = in_fresh_reader(
            peaks_of_epochs, opener, _EPOCHS, batch_size=corpus.batch_size
        )
        first, last = peaks[0] - imports, peaks[-1] - imports
        label = f"{corpus.recipe}, from a {place}: peak memory in epoch"
        rows += [
            Row(f"{label} {_EPOCHS} over epoch 1", last / first, Target("at most", 1.05)),
            Row(f"{label} {_EPOCHS} over epoch 1, with the imports", peaks[-1] / peaks[0]),
            Row(f"{label} 1", first / 1e6, unit=" MB"),
        ]
    return rows


_CLASSES, _BATCH, _STEPS = 1000, 64, 100
_SHUFFLES = {"True": True, '"full"': "full"}
# A whole epoch of tiny samples would take "full" too long.
_TIMED_SAMPLES = 30_000


@benchmark
def shuffle(run: Run) -> Results:
    """Measure how near each shuffle comes to a uniform draw on a sorted corpus, and its cost."""
    samples, rng = run.size(1_000_000, least=2 * _STEPS * RANKS * _BATCH), np.random.default_rng(0)
    uniform = [_whole_steps(rng.permutation(samples), ranks) for ranks in (1, RANKS)]
    rows, rates = _quality_rows("a uniform draw", samples, *uniform), []
    for case in CASES:
        recipe, dataset, trials = case.corpus.recipe, case.prepare(run), {}
        folder = simulated.repeat_first_shard(dataset, samples, run.scratch / "simulated")
        large = shardprep.open(folder)
        for name, how in _SHUFFLES.items():
            epochs = [simulated.epoch_order(large, how, ranks, _BATCH) for ranks in (1, RANKS)]
            rows += _quality_rows(f"{recipe}, {name}", len(large), *epochs)
            most = _TIMED_SAMPLES if how == "full" else None
            loader = shardprep.loader(dataset, case.corpus.batch_size, how, samples_per_epoch=most)
            trials[name] = loader_trial(f"Reading {recipe}, shuffle={name}", loader)
        windowed, full = time_trials(trials, run.repeats).values()
        rows.append(Row(f'{recipe}: reading "full" against True', windowed.cpu / full.cpu))
        rates += [windowed, full]
        shutil.rmtree(dataset)
        shutil.rmtree(folder)
    method = (
        f"Quality: one epoch's order of about {samples:,} samples, sorted into {_CLASSES:,} equal"
        f" classes, in batches of {_BATCH}. Speed: real datasets, warm page cache."
    )
    return Results(method, "sample", rows, rates)


def _whole_steps(samples: NDArray, ranks: int) -> NDArray:
    return samples[: len(samples) - len(samples) % (ranks * _BATCH)].reshape(-1, ranks, _BATCH)


def _quality_rows(name: str, samples: int, alone: NDArray, shared: NDArray) -> list[Row]:
    """Judge an epoch of one rank and one of several, given as by `simulated.epoch_order`."""

    def classes(label: str, epoch: NDArray, together: int) -> Row:
        drawn = epoch.ravel() * _CLASSES // samples
        groups = np.sort(drawn[: len(drawn) - len(drawn) % together].reshape(-1, together))
        distinct = 1 + np.count_nonzero(np.diff(groups), axis=1).mean()
        return Row(f"{name}: classes in {label}", distinct, unit="")

    neighbours = np.count_nonzero(np.diff(np.sort(alone)) == 1) / alone.size
    return [
        classes("a batch, 1 rank", alone, _BATCH),
        classes(f"a batch, {RANKS} ranks", shared, _BATCH),
        classes(f"a step, {RANKS} ranks", shared, RANKS * _BATCH),
        classes(f"{_STEPS} steps, 1 rank", alone, _STEPS * _BATCH),
        classes(f"{_STEPS} steps, {RANKS} ranks", shared, _STEPS * RANKS * _BATCH),
        Row(f"{name}: neighbours that share a batch", 100 * neighbours, unit="%"),
    ]
