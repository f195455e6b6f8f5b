"""Ray beside the local engine, resuming, and what the driver holds."""

import functools
import json
import math
import os
import shutil
from argparse import Namespace
from pathlib import Path

import numpy as np

from scripts.bench.driver_memory import memory_rows
from scripts.bench.jpegs import gather_photos
from scripts.bench.machine import usable_cores
from scripts.bench.results import Results, Row, Target
from scripts.bench.timing import Timing, Trial, run_command, time_trials
from scripts.commands import prep
from shardprep.format.layout import CARD, MANIFEST, REJECTED, index_name, shard_name, table_name

PHOTOS, QUICK_PHOTOS = 3000, 192
# The job that is resumed has each photo this often, so that start-up does not decide its time.
_USES = 3


def run(options: Namespace, scratch: Path) -> Results:
    os.environ.pop("RAY_ADDRESS", None)  # Ray must have the same cores.
    count = max(1, round(options.scale * (QUICK_PHOTOS if options.quick else PHOTOS)))
    source, out, cores = scratch / "photos", scratch / "out", usable_cores()
    paths, corpus = gather_photos(options.photos, count, source)
    job = ["naflex", source, "-o", out, "--on-error", "fail", "--workers", cores]
    rates: dict[str, list[float]] = {"local": [], "ray": []}

    def whole(engine: str) -> Trial:
        def work() -> None:
            run_command(prep(*job, "--engine", engine))
            rates[engine].append(count * _steady_share_per_second(out, cores))

        return Trial(f"Preparing, {engine}", work, count, lambda: shutil.rmtree(out, True))

    timings = time_trials({engine: whole(engine) for engine in rates}, options.repeats)
    shutil.rmtree(out)
    full, resuming = _time_resuming(paths, scratch, options.repeats)
    local, ray = np.array(rates["local"]), np.array(rates["ray"])
    wall = {name: count * timing.wall for name, timing in timings.items()}
    resumed = 100 * resuming.wall / full.wall
    memory, inputs = memory_rows(options, scratch / "many")
    rows = [
        Row("Ray against the local engine, start-up aside", ray / local, Target("at least", 0.85)),
        Row("Local engine, start-up aside", local, unit=" photos/s"),
        Row("Ray, start-up aside", ray, unit=" photos/s"),
        Row("Starting and stopping, local", wall["local"] - count / local, unit=" s"),
        Row("Starting and stopping, Ray", wall["ray"] - count / ray, unit=" s"),
        Row("Resuming at 90%, of the full time", resumed, Target("at most", 20), "%"),
        *memory,
    ]
    # Ray's workers are no children of the command, so their CPU time is not counted.
    timed = [timings["local"], full, resuming]
    return Results(f"{corpus}, on {cores} cores. {inputs}", "photo", rows, timed)


def _time_resuming(paths: list[Path], scratch: Path, repeats: int) -> tuple[Timing, Timing]:
    """The whole job, once, and its last tenth again and again."""
    manifest, out, count = scratch / "rows.jsonl", scratch / "long", _USES * len(paths)
    manifest.write_text("\n".join(json.dumps({"image_path": str(path)}) for path in paths * _USES))
    job = functools.partial(run_command, prep("naflex", manifest, "-o", out, "--on-error", "fail"))
    full = time_trials({"": Trial("Preparing the longer job", job, count)}, 1)
    resuming = time_trials({"": Trial("Resuming it", job, count, lambda: _undo(out))}, repeats)
    shutil.rmtree(out)
    return full[""], resuming[""]


def _shards(out: Path) -> range:
    return range(len(list(out.glob("shard-*.tar"))))


def _steady_share_per_second(out: Path, workers: int) -> float:
    """The rate at which shards were published, once each worker could have finished one."""
    times = sorted((out / index_name(number)).stat().st_mtime for number in _shards(out))
    steady = times[workers - 1 :]
    return (len(steady) - 1) / len(times) / np.ptp(steady) if len(steady) > 1 else math.nan


def _undo(out: Path) -> None:
    """Leave what a job leaves that is killed with a tenth of its shards to go."""
    shards = _shards(out)
    last = shards[len(shards) * 9 // 10 :]
    for name in (MANIFEST, CARD, REJECTED, table_name(0), *map(index_name, last)):
        (out / name).unlink()
    for number in last:
        (out / shard_name(number)).unlink()
