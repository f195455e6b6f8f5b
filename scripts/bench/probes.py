"""Measurements that run in a process of their own, so that its memory and its time are theirs.

This module imports next to nothing: a driver, for one, must not be charged for torch.
"""

import importlib
import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import shardprep
from scripts.bench.processes import ChildProcess, descendants, memory, reset_peak_memory

# A shard of 256 MB holds this many real photos.
_INPUTS_IN_A_SHARD = 1300
_READER_MODULES = ("read/[!_]*.py", "fields/[!_]*.py", "recipes/*/collate.py")


def in_fresh_reader(probe: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Run a probe in a new process that has made a reader's imports and nothing else."""
    with ChildProcess() as process:
        process.call(_import_reader)
        return process.call(probe, *arguments, **options)


def _import_reader() -> None:
    """The imports' fixed cost would be on both sides of a ratio, and hide the reader's."""
    for name in ("loader", "Naflex", "Patches", "Triples"):
        getattr(shardprep, name)
    package = Path(shardprep.__file__).parent
    for path in (path for pattern in _READER_MODULES for path in package.glob(pattern)):
        importlib.import_module(".".join(path.relative_to(package.parent).with_suffix("").parts))
    importlib.import_module("s3fs")


def first_batch(dataset: Path, state: dict[str, Any] | None, **options: Any) -> tuple[float, float]:
    """Return the seconds from opening a dataset to holding a batch, and the most bytes added."""
    before, start = memory("VmRSS"), time.perf_counter()
    loader = shardprep.loader(dataset, shuffle=True, **options)
    if state:
        loader.load_state_dict(state)
    batches = iter(loader)
    next(batches)
    return time.perf_counter() - start, memory("VmHWM") - before


def peaks_of_epochs(
    open_dataset: Callable[[], object], epochs: int, **options: Any
) -> tuple[float, list[float]]:
    """Return the RSS in bytes before the dataset is opened, and its peak within each epoch."""
    before = memory("VmRSS")
    reset_peak_memory()
    loader = shardprep.loader(open_dataset(), shuffle=True, **options)
    peaks = []
    for _ in range(epochs):
        deque(loader, 0)
        peaks.append(memory("VmHWM"))
        reset_peak_memory()
    return before, peaks


def watch_driver(source: str, out: Path, engine: str, part: str | None) -> dict[str, float]:
    """Prepare tiny images, and return the driver's peak memory and the seconds that it planned.

    On Ray the driver is two processes, as a child holds the connection: "both" counts it too.
    """

    class Watch(shardprep.Progress):
        planning, child_peak = math.nan, 0.0

        def started(self, inputs: int, done: int) -> None:
            self.planning = time.perf_counter() - began

        def advanced(self, done: int, rejected: int) -> None:
            if engine == "ray" and (children := descendants()):
                self.child_peak = memory("VmHWM", children[0], default=self.child_peak)

    recipe, watch = shardprep.Naflex(patch_size=4, max_patches=1), Watch()
    began = time.perf_counter()
    weight = next(recipe.scan(source, shardprep.Survey())).weight
    settings = {"engine": engine, "part": part, "shard_size": _INPUTS_IN_A_SHARD * weight}
    shardprep.prepare(recipe, source, out, on_error="fail", progress=watch, **settings)
    own = memory("VmHWM")
    return {"own": own, "both": own + watch.child_peak, "planning": watch.planning}


class _PlannedError(Exception):
    """Raising this ends a job between its plan and its first shard."""


def watch_planning(
    source: Path, out: Path, inputs: int, workers: int | None, **options: Any
) -> dict[str, float]:
    """Plan `prep naflex` and store the plan, but build nothing.

    Returns its "wall" seconds and the driver's "peak" bytes. "steady" and "driver" are the wall
    time and the driver's own CPU time for an input, once a quarter of the inputs are planned.
    """
    marks: list[tuple[int, float, float]] = []

    class Watch(shardprep.Progress):
        def scanned(self, count: int) -> None:
            if not marks and 4 * count >= inputs:
                marks.append((count, time.perf_counter(), time.process_time()))

        def started(self, count: int, done: int) -> None:
            marks.append((count, time.perf_counter(), time.process_time()))
            raise _PlannedError

    recipe, prepare = shardprep.Naflex(**options), shardprep.prepare
    began = time.perf_counter()
    with suppress(_PlannedError):
        prepare(recipe, source, out, workers=workers, progress=Watch())
    (early, early_wall, early_cpu), (planned, wall, cpu) = marks
    if planned != inputs:
        raise SystemExit(f"error: {planned:,} inputs were planned in {source}, not {inputs:,}.")
    rest = (planned - early) or math.nan
    return {
        "wall": wall - began,
        "peak": memory("VmHWM"),
        "steady": (wall - early_wall) / rest,
        "driver": (cpu - early_cpu) / rest,
    }
