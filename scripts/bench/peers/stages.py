"""The three stages of the race: reading, preparing and training.

Each contestant runs in a process of its own, which starts with every library imported, so that
imports cost none of them time or memory. The first row of reading and of preparing is its headline.
"""

import itertools
import math
import random
import shutil
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import transformers.models.auto.tokenization_auto  # noqa: F401
import xxhash
from torch.utils.data import IterableDataset, get_worker_info

import shardprep
from scripts.bench.jobs import read_epoch, time_epochs
from scripts.bench.peers import page_cache
from scripts.bench.peers.contestants import Ceiling, Contestant, Epochs, Peer, Shardprep, peers_for
from scripts.bench.peers.workloads import HEADER, WORKLOADS, Workload, sizes_in
from scripts.bench.processes import CORES, ChildProcess, pin
from scripts.bench.report import Results, Row, Target, Timing
from scripts.bench.timing import Run, Seconds, Stopwatch, Trial, time_trials

CORE_COUNTS = (1, 2)[: len(CORES)]
OURS, COPY, DECODING = Shardprep.name, Ceiling.name, "decoding alone"

_process = partial(ChildProcess, preload=__name__)


def race(recipe: str, run: Run, stages: Sequence[str]) -> Iterator[tuple[str, Results]]:
    """Write a recipe's corpus, and yield the results of each stage under their title."""
    kind, cores = WORKLOADS[recipe], max(CORE_COUNTS)
    print(f"Writing the corpus for {recipe}", file=sys.stderr)
    job = kind.corpus.job(run.scratch / "inputs", run.size(kind.inputs, kind.fewest_inputs))
    page_cache.flush(run.scratch)
    pin(cores)
    watch, limit = Stopwatch(), job.limit(round(kind.read_share * job.inputs))
    workload = kind(job, job.prepare(run.scratch / OURS, *limit, workers=cores))
    seconds = watch.elapsed()
    if "reading" in stages:
        yield from _reading(workload, run.repeats)
    if "preparing" in stages:
        yield f"Preparing {recipe}", _preparing(workload, run)
    if "training" in stages:
        yield f"Training on {recipe}", _training(workload, run, seconds)


def _fastest_peer(timings: Mapping[str, Timing], clock: str) -> str:
    peers = (name for name in timings if name not in (OURS, COPY, DECODING))
    return min(peers, key=lambda name: np.median(timings[name].seconds[clock]))


def _speed_up(
    label: str, timings: Mapping[str, Timing], clock: str, bound: float = 0, rival: str = ""
) -> Row:
    """Report our speed over the rival's, or the fastest peer's, with that name as the note."""
    rival = rival or _fastest_peer(timings, clock)
    ratios = timings[rival].seconds[clock] / timings[OURS].seconds[clock]
    return Row(label, ratios, Target("at least", bound) if bound else None, note=rival)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


# Reading

# A warm run takes whole epochs until this much time has passed.
_LEAST_SECONDS = 0.3
_CLASSES = 100


class Setting(NamedTuple):
    cache: str
    cores: int
    contestant: str
    workers: int


def _reading(workload: Workload, repeats: int) -> Iterator[tuple[str, Results]]:
    """Time whole shuffled epochs of the same samples, through every contestant."""
    peers, samples = peers_for(workload), list(workload.packed(workload.dataset))
    for peer in peers:
        peer.write(peer.folder, samples)
        page_cache.flush(peer.folder)
    count = len(samples)
    del samples
    stored = [row for each in (Shardprep(workload), *peers) for row in _storage_rows(each)]
    for name, variant in workload.variants().items():
        rivals = [Shardprep(variant), *(replace(peer, workload=variant) for peer in peers)]
        contestants = [*rivals, Ceiling(variant)]
        timings = _time_readers(contestants, repeats)
        best = {}
        for setting, timing in timings.items():
            if timing.best:
                best.setdefault(setting[:2], {})[setting.contestant] = timing
        headline, copy_bound = "CPU time, warm, 1 core", 0 if variant.normalize else 0.5
        rows = [
            _speed_up(headline, best["warm", 1], "cpu", variant.reading_target),
            _speed_up(headline, best["warm", 1], "cpu", copy_bound, COPY),
            *(
                _speed_up(f"Wall time, {cache}, {_count(cores, 'core')}", found, "wall")
                for (cache, cores), found in best.items()
            ),
            *(row for each in rivals for row in _memory_rows(each, timings)),
            *stored,
        ]
        method = (
            f"shardprep's speed over the fastest peer's, on {count:,} synthetic samples"
            f" ({variant.corpus.name}) in batches of {variant.corpus.batch_size}, each with its"
            " best count of workers. Memory is the peak above a process that has imported every"
            " contestant, without the page cache. Mixing is the hundredths of the dataset that a"
            " batch draws on, over a uniform shuffle's.\n"
        )
        method += "".join(f"\n- {each.name}: {each.method}" for each in contestants)
        yield f"Reading {name}", Results(method, "sample", rows, list(timings.values()))
    for peer in peers:
        shutil.rmtree(peer.folder)


class Reader:
    """One contestant's loader."""

    def __init__(self, contestant: Contestant, workers: int) -> None:
        self._contestant, self._workers = contestant, workers
        self._samples = shardprep.info(contestant.workload.dataset)["samples"]

    @cached_property
    def _loader(self) -> Iterable:
        return self._contestant.loader(self._workers)

    def epoch(self) -> None:
        read_epoch(self._loader)

    def time(self, cores: int, least_seconds: float) -> Seconds:
        pin(cores)
        return time_epochs(self._loader, self._samples, least_seconds=least_seconds)

    def digest(self) -> tuple[int, int]:
        """Count an epoch's samples, and sum the hashes of their keys, types, shapes and values."""
        count = total = 0
        for batch in map(self._contestant.workload.without_padding, self._loader):
            names = sorted(batch)
            columns = [batch[name] for name in names]
            columns = [each.numpy() if isinstance(each, torch.Tensor) else each for each in columns]
            for sample in zip(*columns, strict=True):
                digest = xxhash.xxh3_128(" ".join(names).encode())
                for value in map(np.ascontiguousarray, sample):
                    digest.update(f"{value.dtype.str}{value.shape}".encode())
                    digest.update(value)
                count, total = count + 1, total + digest.intdigest()
        return count, total

    def mixing(self) -> float:
        """Count the classes in a batch, were the dataset sorted into 100, over a uniform draw's."""
        batches = [np.asarray(numbers) for numbers in self._contestant.order()]
        ends = np.cumsum([len(numbers) for numbers in batches])
        uniform = np.split(np.random.default_rng(0).permutation(self._samples), ends[:-1])
        found, possible = (
            sum(len(np.unique(numbers * _CLASSES // self._samples)) for numbers in epoch)
            for epoch in (batches, uniform)
        )
        return found / possible


def _time_readers(contestants: Sequence[Contestant], repeats: int) -> dict[Setting, Timing]:
    with ExitStack() as stack:
        readers, digests = {}, {}
        for each in contestants:
            for workers in each.worker_counts:
                reader = stack.enter_context(_process()).create(Reader, each, workers)
                readers[each.name, workers] = reader
                # This epoch also starts the workers, and is not timed.
                digests[each.name, workers] = reader("epoch" if each.name == COPY else "digest")
        for (name, workers), digest in digests.items():
            if name != COPY and digest != digests[OURS, 1]:
                raise SystemExit(f"error: {name} with {workers} workers gives other data.")

        def trials(cache: str) -> dict[Setting, Trial]:
            return {
                Setting(cache, cores, each.name, workers): Trial(
                    f"{each.name}, {cache}, {_count(cores, 'core')}, {_count(workers, 'worker')}",
                    partial(_read, readers[each.name, workers], each.folder, cores, cache),
                    group=(each.name, cores),
                )
                for cores in CORE_COUNTS
                for each in contestants
                for workers in _worth_trying(each.worker_counts, cores, cache)
            }

        # How pages entered the cache sets their size, and so how quickly they map and copy.
        # Reading each file from end to end treats all alike, and is the best case for each.
        for folder in {each.folder for each in contestants}:
            page_cache.evict(folder)
            page_cache.load(folder)
        warm = time_trials(trials("warm"), repeats)
        # The disk makes many counts of workers tie, and these runs are long.
        return warm | time_trials(trials("cold"), repeats, tolerance=1)


def _worth_trying(counts: tuple[int, ...], cores: int, cache: str) -> tuple[int, ...]:
    """More workers than cores keep a disk busy. With no disk to wait for, they only add work."""
    if cache == "cold":
        return counts
    return counts[:1] if cores == 1 else tuple(count for count in counts if count <= cores)


def _read(reader: Callable, folder: Path, cores: int, cache: str) -> Seconds:
    if cache == "cold":
        page_cache.evict(folder)
        return reader("time", cores, 0)
    page_cache.load(folder)
    return reader("time", cores, _LEAST_SECONDS)


def _storage_rows(contestant: Contestant) -> list[Row]:
    with _process() as process:
        mixing = process.create(Reader, contestant, 0)("mixing")
    size = sum(path.stat().st_size for path in page_cache.files_in(contestant.folder))
    return [
        Row(f"On disk: {contestant.name}", size / 1e6, unit=" MB"),
        Row(f"Mixing: {contestant.name}", mixing),
    ]


def _memory_rows(contestant: Contestant, timings: Mapping[Setting, Timing]) -> Iterator[Row]:
    """Watching costs time, so it has an epoch of its own, in a fresh process."""
    peaks = {}
    for (cache, cores, name, workers), timing in timings.items():
        if timing.best and cache == "warm" and name == contestant.name:
            if workers not in peaks:
                with _process() as process:
                    process.create(Reader, contestant, workers)
                    peaks[workers] = process.added_memory("epoch")
            yield Row(f"Memory, {_count(cores, 'core')}: {name}", peaks[workers] / 1e6, unit=" MB")


# Preparing

# With less of a job left once its start-up is taken off, that would be mostly noise.
_LEAST_SHARE = 1 / 3


def _preparing(workload: Workload, run: Run) -> Results:
    """Time the real `prep` command against the same job written the usual way on each peer.

    Start-up counts for nobody, so the peers are not charged for importing torch, which would decide
    a job this short.
    """
    _check_same_samples(workload, run.scratch / "exact")
    page_cache.load(run.scratch)
    with ExitStack() as stack:
        trials = {}
        for name in (OURS, *(peer.name for peer in peers_for(workload)), DECODING):
            process = stack.enter_context(_process())
            writer = process.create(Writer, workload, name, run.scratch / "out")
            trials[name] = Trial(name, partial(writer, "time"))
        timings = time_trials(trials, run.repeats)
    headline, ours = _speed_up("CPU time", timings, "cpu", workload.preparing_target), timings[OURS]
    if (ours.cpu < _LEAST_SHARE * ours.seconds["cpu_with_start_up"]).any():
        headline = replace(headline, values=math.nan, note="too short to measure")
    rows = [Row(f"Start-up: {n}", t.seconds["start_up"], unit=" s") for n, t in timings.items()]
    method = (
        f"shardprep's speed over the fastest peer's on one core, on {workload.job.inputs:,}"
        f" synthetic inputs ({workload.corpus.name}). Every job also runs on one input, and that"
        " start-up is taken off. shardprep's is the real command's, from starting Python; the peers"
        " have imported and loaded everything before, and do not sync their files. For triples,"
        f" {DECODING} is the `tokenizers` library, for patches Pillow, and for speech soundfile."
    )
    return Results(method, workload.corpus.item, [headline, *rows], list(timings.values()))


class Writer:
    """One contestant's way to prepare the first inputs."""

    def __init__(self, workload: Workload, name: str, out: Path) -> None:
        pin(1)
        self._workload, self._out = workload, out
        self._inputs = min(workload.job.inputs, workload.peer_inputs)
        if name == OURS:
            self._work, self._inputs = self._prep, workload.job.inputs
        elif name == DECODING:
            self._work = partial(self._decode, workload.decoder())
        else:
            [peer] = (peer for peer in peers_for(workload) if peer.name == name)
            self._work = partial(self._write, peer, workload.encoder())
        self._time(1)

    def time(self) -> Seconds:
        """Return the seconds for each input. "start_up" is the CPU time of a whole job of one."""
        one, whole = self._time(1), self._time(self._inputs)
        added = {clock: (whole[clock] - one[clock]) / (self._inputs - 1) for clock in whole}
        return added | {"start_up": one["cpu"], "cpu_with_start_up": whole["cpu"] / self._inputs}

    def _time(self, inputs: int) -> Seconds:
        watch = Stopwatch()
        self._work(inputs)
        seconds = watch.per(1)
        shutil.rmtree(self._out, ignore_errors=True)
        return seconds

    def _prep(self, inputs: int) -> None:
        self._workload.job.prepare(self._out, *self._workload.job.limit(inputs))

    def _decode(self, decode: Callable, inputs: int) -> None:
        deque(map(decode, self._workload.groups(range(inputs))), 0)

    def _write(self, peer: Peer, encode: Callable, inputs: int) -> None:
        encoded = map(encode, self._workload.groups(range(inputs)))
        peer.write(self._out, itertools.chain.from_iterable(encoded))


def _check_same_samples(workload: Workload, out: Path) -> None:
    """A ratio means something only if both sides do the same work."""
    job, inputs = workload.job, workload.fewest_inputs
    job.prepare(out, *job.limit(inputs), *workload.exact_flags, workers=None)
    ours, theirs = (
        [(sizes_in(sample), sample[HEADER.size :]) for sample in samples]
        for samples in (workload.packed(out), workload.encoder(exact=True)(range(inputs)))
    )
    if ours != theirs:
        raise SystemExit(f"error: prep {job.corpus.recipe} and the usual way give other samples.")
    shutil.rmtree(out)


# Training

_UNTIMED_STEPS = 2
# A smaller gain in an epoch's time is within the noise of sleeping.
_LEAST_GAIN = 0.02


def _training(workload: Workload, run: Run, preparing: float) -> Results:
    """Measure a loop's wait for data. `preparing` is the wall time of `prep` on the same cores."""
    page_cache.load(run.scratch)
    # The counts of steps are even, since two workers deliver their batches in pairs.
    steps, batch_size = 2 * run.size(5), workload.corpus.batch_size
    with _process() as process:
        trainer = process.create(Trainer, workload)
        trials = {
            (way, workers): Trial(
                f"{way}, {_count(workers, 'worker')}",
                partial(trainer, "time", way, workers, steps),
                group=way,
            )
            # With no worker, a DataLoader would load nothing during a step.
            for way, workers in (("online", 1), ("online", 2), ("prepared", 1))
        }
        timings = time_trials(trials, run.repeats)
    best = {way: timing for (way, _), timing in timings.items() if timing.best}
    epoch_steps = shardprep.info(workload.dataset)["samples"] / batch_size
    epochs = {way: epoch_steps * np.median(timing.wall) for way, timing in best.items()}
    gain = epochs["online"] - epochs["prepared"]
    paid = Row("Preparing has paid by epoch", math.nan, unit="", note="It never pays in time.")
    if gain > _LEAST_GAIN * epochs["online"]:
        paid = Row(paid.label, math.ceil(preparing / gain), unit="")
    rows = [
        *(
            Row(f"Waiting, {w}", 100 * t.seconds["wait"] / t.wall, unit="%")
            for w, t in best.items()
        ),
        *(Row(f"An epoch, {way}", seconds, unit=" s") for way, seconds in epochs.items()),
        Row("Preparing", preparing, unit=" s"),
        paid,
    ]
    method = (
        f"On {_count(max(CORE_COUNTS), 'core')}, with a warm page cache. A step sleeps for"
        f" {1000 * workload.step_seconds:.0f} ms, in place of an accelerator that trains"
        f" {workload.model} on a batch of {batch_size}. Online, a DataLoader decodes and transforms"
        " in every epoch, the frames of patches too. Preparing is one whole command with its"
        " start-up. Where online loading keeps up, preparing never pays in time."
    )
    return Results(method, "step", rows, list(timings.values()))


class Trainer:
    """A training loop whose step sleeps, as if an accelerator did the work."""

    def __init__(self, workload: Workload) -> None:
        pin(max(CORE_COUNTS))
        self._workload, self._online = workload, _OnlineSamples(workload)

    def time(self, way: str, workers: int, steps: int) -> Seconds:
        """Return the seconds for each step. The loader ends here, so it cannot work ahead."""
        batches, waits, totals = self._batches(way, workers), [], []
        for _ in range(_UNTIMED_STEPS + steps):
            start = time.perf_counter()
            _batch = next(batches)
            waits.append(time.perf_counter() - start)
            time.sleep(self._workload.step_seconds)
            totals.append(time.perf_counter() - start)
        return {"wall": sum(totals[-steps:]) / steps, "wait": sum(waits[-steps:]) / steps}

    def _batches(self, way: str, workers: int) -> Iterator:
        workload = self._workload
        if way == "prepared":
            loader = Shardprep(workload).loader(workers)
            return itertools.chain.from_iterable(itertools.repeat(loader))
        options = {"batch_size": workload.corpus.batch_size, "collate_fn": workload.collate}
        return iter(Epochs(self._online, workers, workload.deliver, **options))


class _OnlineSamples(IterableDataset):
    """Decodes and transforms inputs in random order, without end, so no epoch has to start."""

    def __init__(self, workload: Workload) -> None:
        self._workload, self._encode = workload, workload.encoder()

    def __iter__(self) -> Iterator[bytes]:
        rng, inputs = random.Random(get_worker_info().id), self._workload.job.inputs
        while True:
            for numbers in self._workload.groups(rng.sample(range(inputs), inputs)):
                yield from self._encode(numbers)
