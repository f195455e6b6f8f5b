"""The reader's time and memory in a process of its own, counted from the end of the imports."""

import importlib
import math
import multiprocessing
import re
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import torch

import shardprep

Result = TypeVar("Result")
Opener = Callable[[], shardprep.Dataset]


def in_fresh_process(probe: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _import_all) as pool:
        return pool.submit(probe, *arguments, **options).result()


def first_batch(dataset: Path, state: dict[str, Any] | None, **options: Any) -> tuple[float, float]:
    """Seconds from opening a dataset to holding a batch, and the most bytes that this added."""
    before, start = _memory("VmRSS"), time.perf_counter()
    loader = shardprep.loader(dataset, shuffle=True, **options)
    if state:
        loader.load_state_dict(state)
    batches = iter(loader)
    next(batches)
    return time.perf_counter() - start, _memory("VmHWM") - before


def peak_of_reading(open_dataset: Opener, **options: Any) -> float:
    """The most bytes that opening a dataset and reading an epoch added."""
    before = _memory("VmRSS")
    deque(shardprep.loader(open_dataset(), shuffle=True, **options), 0)
    return _memory("VmHWM") - before


def peaks_of_epochs(open_dataset: Opener, epochs: int, **options: Any) -> tuple[float, list[float]]:
    """The RSS in bytes after the imports, and its peak within each epoch."""
    before = _memory("VmRSS")
    loader = shardprep.loader(open_dataset(), shuffle=True, **options)
    peaks = []
    for _ in range(epochs):
        with suppress(OSError):  # Without this reset, each peak is that of all epochs so far.
            Path("/proc/self/clear_refs").write_text("5")
        deque(loader, 0)
        peaks.append(_memory("VmHWM"))
    return before, peaks


def _import_all() -> None:
    """Or their fixed cost would be on both sides of a ratio, and hide the reader's."""
    torch.set_num_threads(1)
    for recipe in ("naflex", "patches", "triples"):
        importlib.import_module(f"shardprep.recipes.{recipe}.collate")
    for module in ("shardprep.api.reading", "s3fs"):
        importlib.import_module(module)


def _memory(field: str) -> float:
    """Bytes, or NaN without /proc."""
    with suppress(OSError):
        if match := re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text()):
            return 1024 * int(match[1])
    return math.nan
