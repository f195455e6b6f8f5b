"""Preparing from Parquet and tars beside loose files, and how planning scales."""

import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from scripts.bench.bucket import local_bucket
from scripts.bench.jobs import PHOTOS, Job, describe_photos
from scripts.bench.probes import watch_planning
from scripts.bench.processes import CORES, ChildProcess, peak_memory_of_workers
from scripts.bench.report import Results, Row, Target
from scripts.bench.timing import Run, Seconds, Trial, benchmark, time_trials
from scripts.corpora.published import (
    GROUP_ROWS,
    link_copies,
    tiny_images,
    write_manifests,
    write_parquet,
    write_tar,
    write_tree,
)

_GROWTH = 10
_ROWS_IN_A_FILE = 10_000
_FILES_IN_A_FOLDER = 5000
_MEMBERS_OF_A_TAR = 2500
_WRITERS = {"Parquet": partial(write_parquet, captions=False), "tar": write_tar}


@benchmark
def sources(run: Run) -> Results:
    rounds = -(-run.repeats // 3)  # A round takes minutes.
    loose = PHOTOS.job(run.scratch / "loose", run.size(2000, _GROWTH), own=run.photos)
    packed = _pack(loose, loose.inputs, run.scratch / "all")
    tenth = _pack(loose, loose.inputs // _GROWTH, run.scratch / "tenth")
    rows = [
        *_preparing_rows(loose, packed, run.scratch / "out", rounds),
        *_bucket_rows(packed["Parquet"], run.scratch),
        *_footer_rows(run),
        *_parallel_rows(run, rounds),
        *_memory_rows(tenth, packed, run.scratch / "out"),
    ]
    method = (
        f"{describe_photos(loose, run.photos)}: loose, in a tar, and in Parquet with row groups "
        f"of {GROUP_ROWS}. Planning is of tiny PNGs, in wall time on {len(CORES)} cores."
    )
    return Results(method, "photo", rows)


def _pack(loose: Job, count: int, folder: Path) -> dict[str, Job]:
    """Put the first photos in one file of each form."""
    photos = [(path.name, path.read_bytes()) for path in sorted(loose.source.iterdir())[:count]]
    return {
        form: Job(PHOTOS, write(folder / form / f"photos.{form.lower()}", photos), count)
        for form, write in _WRITERS.items()
    }


def _preparing_rows(loose: Job, packed: Mapping[str, Job], out: Path, rounds: int) -> list[Row]:
    jobs = {"loose files": loose, **packed}
    trials = {form: job.preparing_trial(form, out) for form, job in jobs.items()}
    cpu = {form: timing.cpu for form, timing in time_trials(trials, rounds).items()}
    shutil.rmtree(out)
    label, target = "Preparing from {} against loose files, per core", Target("at least", 0.95)
    return [Row(label.format(form), cpu["loose files"] / cpu[form], target) for form in packed]


def _bucket_rows(parquet: Job, scratch: Path) -> list[Row]:
    (scratch / "server").mkdir()
    with local_bucket(scratch / "server") as bucket:
        url = bucket.upload(parquet.source.parent)
        bucket.proxy.reset()
        Job(PHOTOS, url, parquet.inputs).prepare(scratch / "out", workers=None)
        fetched = bucket.proxy.counts()
        note = f"{fetched.requests:,} requests to {bucket.server.kind}"
    shutil.rmtree(scratch / "out")
    share = fetched.body_bytes / parquet.source.stat().st_size
    label = "Bytes fetched from Parquet in a bucket, over the source's"
    return [Row(label, share, Target("at most", 1.1), note=note)]


def _footer_rows(run: Run) -> list[Row]:
    """Every file is a hard link to one, whose footer is as long as that of real images."""
    files, images = run.size(10_000), tiny_images(_ROWS_IN_A_FILE)
    first = write_parquet(run.scratch / "footers/train.parquet", images, captions=True)
    found = _plan(link_copies(first, files), run.scratch / "out", files * _ROWS_IN_A_FILE, None)
    label = f"Planning {files * _ROWS_IN_A_FILE:,} rows of Parquet in {files:,} files"
    return [
        Row(f"{label}: time", found["wall"], Target("under", 60), " s"),
        Row(f"{label}: the driver's peak", found["peak"] / 1e6, Target("under", 300), " MB"),
    ]


def _parallel_rows(run: Run, rounds: int) -> list[Row]:
    folders, tars = run.size(160), run.size(160)
    tree = write_tree(run.scratch / "tree", folders, _FILES_IN_A_FOLDER)
    manifests = write_manifests(run.scratch / "manifests", tree)
    tar = write_tar(run.scratch / "tars/shard.tar", tiny_images(_MEMBERS_OF_A_TAR))
    cases: dict[str, tuple[Path, int, dict[str, Any]]] = {
        "a folder tree": (tree, folders * _FILES_IN_A_FOLDER, {}),
        "tars": (link_copies(tar, tars), tars * _MEMBERS_OF_A_TAR, {}),
        "manifests": (manifests, folders * _FILES_IN_A_FOLDER, {"data_root": tree}),
    }
    trials = {
        (case, workers): Trial(
            case, partial(_plan, source, run.scratch / "out", inputs, workers, **options)
        )
        for case, (source, inputs, options) in cases.items()
        for workers in (1, 2)
    }
    clocks = {key: timing.seconds for key, timing in time_trials(trials, rounds).items()}
    rows = []
    for case, (_, inputs, _) in cases.items():
        one, two = clocks[case, 1], clocks[case, 2]
        label, gain = f"Planning {case}", one["wall"] / two["wall"]
        rows += [
            Row(f"{label}, 2 workers against 1", gain, Target("at least", 1.6), note=f"{inputs:,}"),
            Row(f"{label}, 1 worker", 1 / one["steady"], unit=" inputs/s"),
            Row(f"{label}, the driver's CPU beside 2 workers", 1e6 * two["driver"], unit=" µs"),
        ]
    return rows


def _plan(source: Path, out: Path, inputs: int, workers: int | None, **options: Any) -> Seconds:
    with ChildProcess() as driver:
        found = driver.call(watch_planning, source, out, inputs, workers, **options)
    shutil.rmtree(out, ignore_errors=True)
    return found


def _memory_rows(tenth: Mapping[str, Job], whole: Mapping[str, Job], out: Path) -> list[Row]:
    def peak(job: Job) -> float:
        found = peak_memory_of_workers(job.command(out))
        shutil.rmtree(out)
        return found

    rows = []
    for form in whole:
        few, many = peak(tenth[form]), peak(whole[form])
        label, note = f"A worker's peak at {_GROWTH}x the file: {form}", f"{many / 1e6:,.0f} MB"
        rows.append(Row(label, many / few, Target("at most", 1.3), note=note))
    return rows
