"""How near each shuffle comes to a uniform draw on a corpus sorted by class, and what it costs."""

import shutil
from argparse import Namespace
from collections import deque
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import shardprep
from scripts.bench.kinds import KINDS, Kind, share_of
from scripts.bench.results import Results, Row
from scripts.bench.simulated import repeat_first_shard
from scripts.bench.timing import Timing, Trial, time_trials
from shardprep.read.schedule import Schedule
from shardprep.read.state import Shuffling
from shardprep.read.view import View

SAMPLES, CLASSES = 1_000_000, 1000
BATCH, RANKS, STEPS = 64, 8, 100
# A whole epoch of tiny samples would take "full" too long.
TIMED_SAMPLES = 30_000
_SHUFFLES: dict[str, Shuffling] = {"True": True, '"full"': "full"}

Epoch = NDArray[np.int64]
"""Samples' numbers, by step, rank and place in the batch."""


def run(options: Namespace, scratch: Path) -> Results:
    samples = max(2 * STEPS * RANKS * BATCH, round(share_of(options) * SAMPLES))
    rng = np.random.default_rng(0)
    uniform = [_whole_steps(rng.permutation(samples), ranks) for ranks in (1, RANKS)]
    rows = _quality_rows("a uniform draw", samples, *uniform)
    rates: list[Timing] = []
    for kind in KINDS:
        dataset = kind.prepare_usual(options, scratch)
        large = shardprep.open(repeat_first_shard(dataset, samples, scratch / "simulated"))
        for name, shuffle in _SHUFFLES.items():
            epochs = [_epoch(large, shuffle, ranks) for ranks in (1, RANKS)]
            rows += _quality_rows(f"{kind.recipe}, {name}", len(large), *epochs)
        trials = {name: _trial(kind, dataset, name) for name in _SHUFFLES}
        windowed, full = time_trials(trials, options.repeats).values()
        rows.append(Row(f'{kind.recipe}: reading "full" against True', windowed.cpu / full.cpu))
        rates += [windowed, full]
        shutil.rmtree(dataset)
        shutil.rmtree(scratch / "simulated")
    corpus = (
        f"Quality: one epoch's order of about {samples:,} samples, sorted into {CLASSES:,} equal"
        f" classes, in batches of {BATCH}. Speed: real datasets, warm page cache."
    )
    return Results(corpus, "sample", rows, rates)


def _epoch(dataset: shardprep.Dataset, shuffle: Shuffling, ranks: int) -> Epoch:
    """The loader's own order, with no shard read."""
    schedule = Schedule(View(dataset), BATCH, True, None, None)
    state = schedule.start(shuffle, seed=0)
    order = schedule.order(state, (), schedule.batching(state, ranks))
    shares = [[each.samples for each in order.stretches(rank)] for rank in range(ranks)]
    return np.stack([np.concatenate(share).reshape(-1, BATCH) for share in shares], axis=1)


def _whole_steps(samples: NDArray[np.int64], ranks: int) -> Epoch:
    return samples[: len(samples) - len(samples) % (ranks * BATCH)].reshape(-1, ranks, BATCH)


def _quality_rows(name: str, samples: int, alone: Epoch, shared: Epoch) -> list[Row]:
    def classes(label: str, epoch: Epoch, together: int) -> Row:
        drawn = epoch.ravel() * CLASSES // samples
        groups = np.sort(drawn[: len(drawn) - len(drawn) % together].reshape(-1, together))
        distinct = 1 + np.count_nonzero(np.diff(groups), axis=1).mean()
        return Row(f"{name}: classes in {label}", distinct, unit="")

    neighbours = np.count_nonzero(np.diff(np.sort(alone)) == 1) / alone.size
    return [
        classes("a batch, 1 rank", alone, BATCH),
        classes(f"a batch, {RANKS} ranks", shared, BATCH),
        classes(f"a step, {RANKS} ranks", shared, RANKS * BATCH),
        classes(f"{STEPS} steps, 1 rank", alone, STEPS * BATCH),
        classes(f"{STEPS} steps, {RANKS} ranks", shared, STEPS * RANKS * BATCH),
        Row(f"{name}: neighbours that share a batch", 100 * neighbours, unit="%"),
    ]


def _trial(kind: Kind, dataset: Path, name: str) -> Trial:
    shuffle = _SHUFFLES[name]
    most = TIMED_SAMPLES if shuffle == "full" else None
    loader = shardprep.loader(dataset, kind.batch_size, shuffle, samples_per_epoch=most)

    def read() -> None:
        deque(loader, 0)

    samples = loader.state_dict()["samples_per_epoch"]
    return Trial(f"Reading {kind.recipe}, shuffle={name}", read, samples, reset=read)
