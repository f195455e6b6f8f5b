"""Interleaved rounds in which each contestant finds its best count of workers."""

import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from statistics import median
from typing import Any, NamedTuple

Seconds = dict[str, float]


class Entry(NamedTuple):
    contestant: str
    workers: int
    cores: int
    cache: str = "warm"


def race(
    title: str, runs: Mapping[Entry, Callable[[], Seconds]], repeats: int, tolerance: float = 1.15
) -> list[dict]:
    """Every measurement. `best` marks the count of workers with the least median wall time.

    A count leaves the race once it takes over `tolerance` times as long as the best.
    """
    seconds: dict[Entry, dict[str, list[float]]] = {entry: defaultdict(list) for entry in runs}
    running = list(runs)

    def wall(entry: Entry) -> float:
        return median(seconds[entry]["wall"])

    def best_rival(entry: Entry) -> Entry:
        rivals = (other for other in running if other._replace(workers=entry.workers) == entry)
        return min(rivals, key=wall)

    for repeat in range(repeats):
        print(f"{title}, round {repeat + 1} of {repeats}", file=sys.stderr)
        for entry in running:
            for name, value in runs[entry]().items():
                seconds[entry][name].append(value)
        running = [each for each in running if wall(each) / wall(best_rival(each)) <= tolerance]
    return [
        {**entry._asdict(), "best": entry == best_rival(entry), **seconds[entry]} for entry in runs
    ]


def best_of(runs: list[dict], **terms: Any) -> dict[str, dict]:
    """By contestant, its best entry among those with these terms."""
    return {run["contestant"]: run for run in runs if run["best"] and terms.items() <= run.items()}
