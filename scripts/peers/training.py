"""How long a training loop waits for data. Its step sleeps, as if an accelerator did the work."""

import itertools
import random
import time
from collections.abc import Iterator
from functools import partial

from torch.utils.data import IterableDataset, get_worker_info

import shardprep
from scripts.peers import page_cache
from scripts.peers.batches import Epochs
from scripts.peers.contestants.on_shardprep import Shardprep
from scripts.peers.names import ONLINE, PREPARED
from scripts.peers.preparing import groups
from scripts.peers.processes import CORE_COUNTS, Host, pin
from scripts.peers.racing import Entry, Seconds, race
from scripts.peers.workloads.workload import Workload

# Even counts, since two workers deliver their batches in pairs.
_UNTIMED_STEPS, STEPS, QUICK_STEPS = 2, 10, 2


class Online(IterableDataset):
    """Decodes and transforms inputs in random order, without end, so no epoch has to start."""

    def __init__(self, workload: Workload) -> None:
        self._workload, self._encode = workload, workload.encoder()

    def __iter__(self) -> Iterator[bytes]:
        rng, inputs = random.Random(get_worker_info().id), self._workload.inputs
        while True:
            for numbers in groups(self._workload, rng.sample(range(inputs), inputs)):
                yield from self._encode(numbers)


class Trainer:
    def __init__(self, workload: Workload) -> None:
        pin(max(CORE_COUNTS))
        self._workload, self._online = workload, Online(workload)

    def time(self, way: str, workers: int, steps: int) -> Seconds:
        """For each step. The loader ends with the call, so that it cannot work on into the next."""
        batches, waits, totals = self._batches(way, workers), [], []
        for _ in range(_UNTIMED_STEPS + steps):
            start = time.perf_counter()
            _batch = next(batches)
            waits.append(time.perf_counter() - start)
            time.sleep(self._workload.step_seconds)
            totals.append(time.perf_counter() - start)
        return {"wall": sum(totals[-steps:]) / steps, "wait": sum(waits[-steps:]) / steps}

    def _batches(self, way: str, workers: int) -> Iterator:
        workload = self._workload
        if way == PREPARED:
            loader = Shardprep(workload).loader(workers)
            return itertools.chain.from_iterable(itertools.repeat(loader))
        options = {"batch_size": workload.batch_size, "collate_fn": workload.collate}
        return iter(Epochs(self._online, workers, workload.deliver, **options))


def measure(workload: Workload, repeats: int, steps: int, preparing: float) -> dict[str, dict]:
    """`preparing` is the wall time of the whole `prep` command, on the same cores."""
    page_cache.load(workload.folder)
    cores = max(CORE_COUNTS)
    # With no worker, a DataLoader would load nothing during a step.
    entries = [*(Entry(ONLINE, workers, cores) for workers in (1, 2)), Entry(PREPARED, 1, cores)]
    with Host(Trainer, workload) as host:
        runs = {each: partial(host.call, "time", *each[:2], steps) for each in entries}
        result = {
            "model": workload.model,
            "batch_size": workload.batch_size,
            "step": workload.step_seconds,
            "steps_per_epoch": shardprep.info(workload.dataset)["samples"] / workload.batch_size,
            "preparing": preparing,
            "runs": race(f"Training on {workload.recipe}", runs, repeats),
        }
    return {workload.recipe: result}
