"""Whole shuffled epochs of the same samples, through every contestant."""

import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import shardprep
from scripts.peers import page_cache
from scripts.peers.contestants import peers_for
from scripts.peers.contestants.contestant import Contestant
from scripts.peers.contestants.on_shardprep import Shardprep
from scripts.peers.contestants.plain_copy import PlainCopy
from scripts.peers.digests import epoch_digest
from scripts.peers.names import COPY, OURS
from scripts.peers.processes import CORE_COUNTS, Host, pin, stopwatch
from scripts.peers.racing import Entry, Seconds, best_of, race
from scripts.peers.shuffling import mixing
from scripts.peers.workloads.workload import Workload

# A warm run takes whole epochs until this much time has passed.
_LEAST_SECONDS = 0.3


class Reader:
    """One contestant's loader, in a process of its own."""

    def __init__(self, contestant: Contestant, workers: int) -> None:
        self._contestant, self._workers = contestant, workers
        self._samples = shardprep.info(contestant.workload.dataset)["samples"]

    @cached_property
    def _loader(self):
        return self._contestant.loader(self._workers)

    def epoch(self) -> None:
        # As in training, a batch is held until the next one has come.
        for _batch in self._loader:
            pass

    def digest(self) -> tuple[int, int]:
        return epoch_digest(map(self._contestant.workload.without_padding, self._loader))

    def mixing(self) -> float:
        return mixing(self._contestant.order(), self._samples)

    def time(self, cores: int, least_seconds: float) -> Seconds:
        def read() -> int:
            end, epochs = time.perf_counter() + least_seconds, 0
            while not epochs or time.perf_counter() < end:
                self.epoch()
                epochs += 1
            return epochs * self._samples

        pin(cores)
        return stopwatch(read)


def measure(workload: Workload, repeats: int) -> dict[str, dict]:
    peers = peers_for(workload)
    records = list(workload.stored_records(workload.dataset))
    for peer in peers:
        peer.write(peer.folder, records)
        page_cache.flush(peer.folder)
    del records
    facts = {each.name: _facts(each) for each in (Shardprep(workload), *peers)}
    results = {}
    for name, form in workload.forms().items():
        rivals = [Shardprep(form), *(replace(peer, workload=form) for peer in peers)]
        runs = _race(f"Reading {name}", [*rivals, PlainCopy(form)], repeats)
        for contestant in rivals:
            _add_memory(contestant, runs)
        results[name] = {
            "batch_size": form.batch_size,
            "target": form.reading_target,
            "copy_target": None if form.normalize else 0.5,
            "contestants": facts | {COPY: {"form": PlainCopy.form}},
            "runs": runs,
        }
    for peer in peers:
        shutil.rmtree(peer.folder)
    return results


def _facts(contestant: Contestant) -> dict:
    with Host(Reader, contestant, 0) as host:
        mixed = host.call("mixing")
    return {"form": contestant.form, "bytes": contestant.stored_bytes(), "mixing": mixed}


def _race(title: str, contestants: list[Contestant], repeats: int) -> list[dict]:
    with ExitStack() as stack:
        hosts, digests = {}, {}
        for each in contestants:
            for workers in each.worker_counts:
                host = hosts[each.name, workers] = stack.enter_context(Host(Reader, each, workers))
                # This epoch also starts the workers, and is not timed.
                digests[each.name, workers] = host.call("epoch" if each.name == COPY else "digest")
        for (name, workers), digest in digests.items():
            if name != COPY and digest != digests[OURS, 1]:
                raise SystemExit(f"error: {title}: {name} with {workers} workers gives other data.")

        def runs(cache: str) -> dict[Entry, Callable[[], Seconds]]:
            return {
                Entry(each.name, workers, cores, cache): partial(
                    _run, hosts[each.name, workers], each.folder, cores, cache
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
        warm = race(f"{title}, warm", runs("warm"), repeats)
        # The disk makes many counts of workers tie, and these runs are long.
        return warm + race(f"{title}, cold", runs("cold"), repeats, tolerance=1)


def _worth_trying(counts: tuple[int, ...], cores: int, cache: str) -> tuple[int, ...]:
    """More workers than cores keep a disk busy. With no disk to wait for, they only add work."""
    if cache == "cold":
        return counts
    return counts[:1] if cores == 1 else tuple(count for count in counts if count <= cores)


def _run(host: Host, folder: Path, cores: int, cache: str) -> Seconds:
    if cache == "cold":
        page_cache.evict(folder)
        return host.call("time", cores, 0)
    page_cache.load(folder)
    return host.call("time", cores, _LEAST_SECONDS)


def _add_memory(contestant: Contestant, runs: list[dict]) -> None:
    """Watching costs time, so it has an epoch of its own, in a fresh process."""
    best = [best_of(runs, cores=cores, cache="warm")[contestant.name] for cores in CORE_COUNTS]
    peaks = {}
    for run in best:
        if run["workers"] not in peaks:
            with Host(Reader, contestant, run["workers"]) as host:
                peaks[run["workers"]] = host.peak_memory("epoch")
        run["memory"] = peaks[run["workers"]]
