"""Our own rates under the checkout and under another git revision, alternating in one run.

Each version runs in a process of its own, on the same inputs, and reads the datasets that it wrote.
Both use this environment's libraries, and only the public interface.
"""

import compileall
import math
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import shardprep
from scripts import prep
from scripts.bench import jobs
from scripts.bench.bucket import DELAY, Bucket, local_bucket
from scripts.bench.jobs import Job, loader_trial
from scripts.bench.processes import ChildProcess, run_command
from scripts.bench.report import Results, Row, Target, Timing, format_number
from scripts.bench.timing import Run, Seconds, Trial, time_trials, timed
from scripts.corpora.photos import add_tiny_images

ROOT = Path(__file__).resolve().parents[2]
TARGET = Target("at least", 0.9)

# Each count of inputs takes a few seconds to prepare, and more where start-up is long.
_INPUTS = {
    "naflex": {jobs.PHOTOS: 400},
    "docs": {jobs.SCANS: 96, jobs.CLEAN_PAGES: 96},
    "patches": {jobs.FRAMES: 96, jobs.HD_FRAMES: 16},
    "speech": {jobs.FLAC: 800, jobs.WAV: 1200},
    "triples": {jobs.TRIPLES: 60_000, jobs.RECURRING_TRIPLES: 100_000},
}
# Without --repeats, a recipe has as many rounds as fit in its seconds, and at least two.
_SECONDS = {"naflex": 70, "docs": 100, "patches": 80, "speech": 50, "triples": 80}
_MOST_ROUNDS = 9
_READING_SECONDS = 0.25
_SCANNED_INPUTS = 10_000
# These are also read from a bucket, and with shuffle="full".
_READER_RECIPES = ("naflex", "patches", "triples")
_START_UP = "Starting and stopping"


class Rate(NamedTuple):
    """How a trial becomes a rate of `item`s. `inputs` is set where start-up is to be taken off."""

    item: str
    clock: str = "cpu"
    inputs: int = 0


def compare(revision: str, runs: Iterable[tuple[str, Run]]) -> Iterator[tuple[str, Results]]:
    """Yield each recipe's rates under the checkout, over those under `revision`."""
    sites = {"checkout": Path(shardprep.__file__).parents[1], "revision": install(revision)}
    compileall.compile_dir(sites["checkout"] / "shardprep", quiet=1)  # pip compiled the other.
    deadline = time.monotonic()
    for recipe, run in runs:
        deadline += _SECONDS[recipe]
        yield f"{recipe}, against {revision}", _compare_recipe(recipe, run, sites, deadline)


def install(revision: str) -> Path:
    """Build a revision from git into a folder under build/, unless an earlier run did."""
    ask = ["git", "-C", ROOT, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"]
    found = subprocess.run(ask, capture_output=True, text=True)
    if found.returncode:
        raise SystemExit(f"error: git finds no commit {revision!r}.\nGive a hash, tag or branch.")
    commit = found.stdout.strip()
    site = ROOT / "build" / "revisions" / commit
    if not site.exists():
        print(f"Installing {revision} into {site}", file=sys.stderr)
        site.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=site.parent) as scratch:
            built = Path(scratch, "site")
            pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation"]
            run_command([*pip, "--target", str(built), f"git+{ROOT.as_uri()}@{commit}"])
            if not any(built.rglob("*.so")):
                raise SystemExit(f"error: {revision} has no kernels.\nInstall a C compiler.")
            built.rename(site)
    return site


def _compare_recipe(recipe: str, run: Run, sites: Mapping[str, Path], deadline: float) -> Results:
    print(f"Writing the corpora for {recipe}", file=sys.stderr)
    todo = [
        corpus.job(run.scratch / corpus.name, run.size(inputs, least=4))
        for corpus, inputs in _INPUTS[recipe].items()
    ]
    if recipe == "naflex":
        add_tiny_images(run.scratch / "tiny", range(run.size(_SCANNED_INPUTS)))
    with ExitStack() as stack:
        bucket = None
        if recipe in _READER_RECIPES:
            bucket = stack.enter_context(local_bucket(run.scratch / "server"))
        processes = {name: stack.enter_context(ChildProcess(site)) for name, site in sites.items()}

        def set_up(name: str) -> dict[str, tuple[Trial, Rate]]:
            process, folder = processes[name], run.scratch / name
            version = process.create(Version, sites[name], todo, run, folder)
            trials = {
                label: (Trial(f"{label}: {name}", partial(version, "measure", label)), rate)
                for label, rate in version("rates").items()
            }
            return trials | (_bucket_trials(bucket, process, todo[0], folder) if bucket else {})

        with ThreadPoolExecutor() as pool:  # Nothing is timed yet, so they need not take turns.
            versions = dict(zip(sites, pool.map(set_up, sites), strict=True))
        rates = {label: rate for label, (_, rate) in versions["checkout"].items()}
        trials = {(label, name): versions[name][label][0] for label in rates for name in sites}
        if run.repeats:
            timings = time_trials(trials, run.repeats)
        else:
            timings = time_trials(trials, _MOST_ROUNDS, deadline=deadline)
    rounds = len(timings[_START_UP, "checkout"].cpu)
    corpora = "; ".join(f"{job.corpus.name}: {job.inputs:,}" for job in todo)
    method = (
        f"The checkout's rate over the revision's, each the best of {rounds} alternating rounds"
        f" ({corpora}). Preparing is the real command, and its CPU time has start-up taken off."
        + (f" The bucket is {bucket.server.kind} on loopback." if bucket else "")
    )
    rows = [_row(label, rate, timings) for label, rate in rates.items()]
    return Results(method, "item", rows, list(timings.values()))


def _bucket_trials(
    bucket: Bucket, process: ChildProcess, job: Job, folder: Path
) -> dict[str, tuple[Trial, Rate]]:
    """Time one epoch of a real dataset. `make bench` simulates a larger one through internals."""
    dataset, size = folder / job.corpus.name, job.corpus.batch_size
    opener = partial(shardprep.open, bucket.upload(dataset), storage_options=bucket.options)
    epoch = opener, size, 0, math.ceil(shardprep.info(dataset)["samples"] / size)
    cases = {"Reading from a bucket, per core": (0, "cpu")}
    if bucket.is_fast:
        label = "Reading from a bucket, {:.0f} ms added"
        cases |= {label.format(1000 * delay): (delay, "wall") for delay in (0, DELAY)}
    bucket.trial("", 0, process, *epoch).measure()  # Or the first trial would meet a cold server.
    return {
        label: (bucket.trial(f"{label}: {folder.name}", delay, process, *epoch), Rate("sample", on))
        for label, (delay, on) in cases.items()
    }


def _row(label: str, rate: Rate, timings: Mapping[tuple[str, str], Timing]) -> Row:
    def best(version: str) -> float:
        # Other work on the machine only ever adds time, so the least is the steadiest figure.
        seconds = timings[label, version].seconds[rate.clock].min()
        if rate.inputs:
            start_up = timings[_START_UP, version].cpu.min()
            seconds = (seconds * rate.inputs - start_up) / (rate.inputs - 1)
        return 1 / seconds if seconds > 0 else math.nan

    ours, theirs = best("checkout"), best("revision")
    unit = f"{rate.item}s per {'CPU ' * (rate.clock == 'cpu')}second"
    note = f"{format_number(ours)} against {format_number(theirs)} {unit}"
    if math.isnan(ours / theirs):
        note = "too short beside its start-up, so raise --scale"
    if rate.inputs:
        whole = timings[label, "revision"].cpu.min() / timings[label, "checkout"].cpu.min()
        note += f"; with start-up {whole:.2f}x"
    return Row(label, ours / theirs, TARGET, note=note)


class Version:
    """One version's trials of a recipe. It lives in the process that imports that version."""

    def __init__(self, site: Path, todo: Sequence[Job], run: Run, folder: Path) -> None:
        if not Path(shardprep.__file__).is_relative_to(site):
            raise SystemExit(f"error: shardprep came from {shardprep.__file__}, not from {site}.")
        folder.mkdir()
        self._trials: dict[str, tuple[Trial, Rate]] = {}
        first, out = todo[0], folder / "out"
        clear = partial(shutil.rmtree, out, True)
        start_up = timed(_START_UP, partial(first.prepare, out, "--limit", 1), reset=clear)
        self._add(start_up, Rate("command"))
        for job in todo:
            trial = job.preparing_trial(f"Preparing, {job.corpus.name}", out)
            self._add(trial, Rate(job.corpus.item, inputs=job.inputs))
        if first.corpus.recipe == "naflex":
            trial = first.preparing_trial("Preparing, two workers, with start-up", out, workers=2)
            self._add(trial, Rate("photo", "wall"))
            help_trial = timed("`prep --help`", partial(run_command, prep("--help")))
            self._add(help_trial, Rate("command"))
            for name, source in {"manifest": "rows.jsonl", "folder": "images"}.items():
                plan = partial(_plan, run.scratch / "tiny" / source, out)
                label = f"Scanning and planning, {name}"
                self._add(timed(label, plan, run.size(_SCANNED_INPUTS), clear), Rate("input"))
        for job in todo:
            if job.corpus.readings:
                self._add_readings(job, folder / job.corpus.name)
        if first.corpus.recipe in _READER_RECIPES:
            loader = shardprep.loader(folder / first.corpus.name, first.corpus.batch_size, "full")
            self._add_loader(f'Reading with shuffle="full", {first.corpus.name}', loader)

    def rates(self) -> dict[str, Rate]:
        return {label: rate for label, (_, rate) in self._trials.items()}

    def measure(self, label: str) -> Seconds:
        return self._trials[label][0].measure()

    def _add_readings(self, job: Job, dataset: Path) -> None:
        for trial in job.reading_trials(dataset, least_seconds=_READING_SECONDS).values():
            self._add(trial, Rate("sample"))
        flags = "--compress", "zstd", *job.limit(math.ceil(job.inputs / 4))
        compressed = job.prepare(Path(f"{dataset} zstd"), *flags)
        loader = shardprep.loader(compressed, job.corpus.batch_size, shuffle=True)
        self._add_loader(f"Reading zstd, {job.corpus.name}", loader)

    def _add_loader(self, label: str, loader: "shardprep.Loader") -> None:
        self._add(loader_trial(label, loader, least_seconds=_READING_SECONDS), Rate("sample"))

    def _add(self, trial: Trial, rate: Rate) -> None:
        self._trials[trial.label] = trial, rate


class _PlannedError(Exception):
    """This stops a job that has made its plan."""


def _plan(source: Path, out: Path) -> None:
    class Stop(shardprep.Progress):
        def started(self, inputs: int, done: int) -> None:
            raise _PlannedError

    with suppress(_PlannedError):
        shardprep.prepare("naflex", source, out, on_error="fail", workers=1, progress=Stop())
