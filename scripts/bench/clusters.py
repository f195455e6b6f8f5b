"""Ray beside the local engine, resuming, and what the driver holds."""

import json
import math
import os
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np

from scripts.bench.jobs import PHOTOS, Job, describe_photos
from scripts.bench.probes import watch_driver
from scripts.bench.processes import CORES, ChildProcess
from scripts.bench.report import Results, Row, Target, Timing
from scripts.bench.timing import Run, Seconds, Trial, benchmark, time_trials, timed
from scripts.corpora.photos import add_tiny_images

# The job that is resumed has each photo this often, so that start-up does not decide its time.
_USES = 3
_GROWTH = 10
_INPUTS_BUILT = 20_000


@benchmark
def clusters(run: Run) -> Results:
    os.environ.pop("RAY_ADDRESS", None)  # Ray must have the same cores.
    job = PHOTOS.job(run.scratch / "inputs", run.size(3000), own=run.photos)
    trials = {name: _engine_trial(job, name, run.scratch / "out") for name in ("local", "ray")}
    timings = time_trials(trials, run.repeats)
    shutil.rmtree(run.scratch / "out")
    full, resuming = _time_resuming(job, run)
    local, ray = (1 / timing.seconds["steady"] for timing in timings.values())
    ends = {name: job.inputs * (t.wall - t.seconds["steady"]) for name, t in timings.items()}
    resumed = 100 * resuming.wall / full.wall
    memory, note = _driver_rows(run)
    rows = [
        Row("Ray against the local engine, start-up aside", ray / local, Target("at least", 0.85)),
        Row("Local engine, start-up aside", local, unit=" photos/s"),
        Row("Ray, start-up aside", ray, unit=" photos/s"),
        Row("Starting and stopping, local", ends["local"], unit=" s"),
        Row("Starting and stopping, Ray", ends["ray"], unit=" s"),
        Row("Resuming at 90%, of the full time", resumed, Target("at most", 20), "%"),
        *memory,
    ]
    method = f"{describe_photos(job, run.photos)}, on {len(CORES)} cores. {note}"
    # Ray's workers are no children of the command, so their CPU time is not counted.
    return Results(method, "photo", rows, [timings["local"], full, resuming])


def _engine_trial(job: Job, engine: str, out: Path) -> Trial:
    """Add the clock "steady": the pace of publishing, once each worker could have finished one."""
    whole = job.preparing_trial(f"Preparing, {engine}", out, "--engine", engine, workers=len(CORES))

    def measure() -> Seconds:
        seconds = whole.measure()
        times = sorted(index.stat().st_mtime for index in _indexes(out))
        steady = times[len(CORES) - 1 :]
        per_shard = np.ptp(steady) / (len(steady) - 1) if len(steady) > 1 else math.nan
        return seconds | {"steady": per_shard * len(times) / job.inputs}

    return Trial(whole.label, measure)


def _time_resuming(photos: Job, run: Run) -> tuple[Timing, Timing]:
    """Time the whole job once, and its last tenth in every round."""
    manifest, out = run.scratch / "rows.jsonl", run.scratch / "long"
    paths = _USES * sorted(photos.source.iterdir())
    manifest.write_text("\n".join(json.dumps({"image_path": str(path)}) for path in paths))
    work = partial(Job(PHOTOS, manifest, len(paths)).prepare, out, workers=None)
    [full] = time_trials({"": timed("Preparing the longer job", work, len(paths))}, 1).values()
    trial = timed("Resuming it", work, len(paths), reset=partial(_undo_last_tenth, out))
    [resuming] = time_trials({"": trial}, run.repeats).values()
    shutil.rmtree(out)
    return full, resuming


def _indexes(out: Path) -> list[Path]:
    return sorted(out.glob("index/shard-*.idx"))


def _undo_last_tenth(out: Path) -> None:
    """Leave what a job leaves that is killed with a tenth of its shards to go."""
    for name in ("manifest.json", "README.md", "rejected.jsonl", "index/shards.idx"):
        (out / name).unlink()
    indexes = _indexes(out)
    for index in indexes[len(indexes) * 9 // 10 :]:
        index.unlink()
        (out / f"{index.stem}.tar").unlink()


def _driver_rows(run: Run) -> tuple[list[Row], str]:
    """Every input is scanned and planned. Unless `--large`, only one part of them is then built."""
    large, folder, out = run.size(1_000_000, _GROWTH), run.scratch / "many", run.scratch / "out"
    sizes = large // _GROWTH, large
    parts = 1 if run.large else max(1, large // _INPUTS_BUILT)
    part = f"0/{parts}" if parts > 1 else None
    cases = {"manifest": (folder / "rows.jsonl", "ray"), "folder": (folder / "images", "local")}
    runs: dict[str, list[dict[str, float]]] = {case: [] for case in cases}
    for start, size in zip((0, sizes[0]), sizes, strict=True):
        print(f"Watching the driver's memory, {size:,} inputs", file=sys.stderr)
        add_tiny_images(folder, range(start, size))
        for case, (source, engine) in cases.items():
            with ChildProcess() as driver:
                runs[case].append(driver.call(watch_driver, str(source), out, engine, part))
            shutil.rmtree(out)
    label, target = f"Driver's peak at {_GROWTH}x the inputs", Target("at most", 2)
    peaks = {case: [each["own"] for each in pair] for case, pair in runs.items()}
    peaks["manifest, with Ray's connection"] = [each["both"] for each in runs["manifest"]]
    rows = [Row(f"{label}: {case}", many / few, target) for case, (few, many) in peaks.items()]
    rows += [
        Row(f"Driver's peak at {size:,} inputs: {case}", peak / 1e6, unit=" MB")
        for case, pair in peaks.items()
        for size, peak in zip(sizes, pair, strict=True)
    ]
    rows += [
        Row(f"Scanning and planning: {case}", large / runs[case][1]["planning"], unit=" inputs/s")
        for case in cases
    ]
    built = f"all are planned, and one part of {parts} is built" if part else "all are built"
    return rows, f"Memory: {sizes[1]:,} tiny PNGs against {sizes[0]:,}; {built}."
