"""Wall and CPU time of competing pieces of work."""

import resource
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# One value per repeat, so dividing two pairs the runs that were made side by side.
Series = NDArray[np.float64]


@dataclass(frozen=True)
class Trial:
    """`work` handles `items` items. `reset` runs before it each time, and is not timed."""

    label: str
    work: Callable[[], object]
    items: int = 1
    reset: Callable[[], object] = lambda: None


@dataclass(frozen=True)
class Timing:
    """Seconds per item."""

    label: str
    cpu: Series
    wall: Series


def time_trials(trials: Mapping[str, Trial], repeats: int) -> dict[str, Timing]:
    """Trials take turns, so that a slow spell of the machine falls on all of them."""
    seconds: dict[str, list[tuple[float, float]]] = {name: [] for name in trials}
    for repeat in range(repeats):
        print(f"Timing, round {repeat + 1} of {repeats}", file=sys.stderr)
        for name, trial in trials.items():
            seconds[name].append(_time_once(trial))
    return {
        name: Timing(trial.label, *(np.array(seconds[name]).T / trial.items))
        for name, trial in trials.items()
    }


def run_command(command: Sequence[str]) -> None:
    """Run quietly. A failure ends the benchmark, as its time would mean nothing."""
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"error: {' '.join(command)} failed:\n{result.stderr}")


def _time_once(trial: Trial) -> tuple[float, float]:
    trial.reset()
    cpu, wall = _cpu_seconds(), time.perf_counter()
    trial.work()
    return _cpu_seconds() - cpu, time.perf_counter() - wall


def _cpu_seconds() -> float:
    """User and system time of every thread, and of every descendant that was waited for."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime
