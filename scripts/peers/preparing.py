"""The real `prep` command against the same job written the usual way on each peer, on one core.

Start-up counts for nobody: every job also runs on one input, and that time is taken off. So the
peers are not charged for importing torch, which would decide a job this short.
"""

import shutil
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial

from scripts.bench.timing import run_command
from scripts.peers import page_cache
from scripts.peers.contestants import peers_for
from scripts.peers.contestants.contestant import Peer
from scripts.peers.names import DECODING, OURS
from scripts.peers.processes import Host, pin, stopwatch
from scripts.peers.racing import Entry, Seconds, race
from scripts.peers.records import HEADER, sizes_in
from scripts.peers.workloads.workload import Workload


class Job:
    """One contestant's way to prepare the first inputs, in a process of its own."""

    def __init__(self, workload: Workload, name: str) -> None:
        pin(1)
        self._workload, self._out = workload, workload.folder / "out"
        self._inputs = workload.inputs
        if name == OURS:
            self._work = self._prep
        else:
            self._inputs = min(workload.inputs, workload.peer_inputs)
            peers = {peer.name: peer for peer in peers_for(workload)}
            if name == DECODING:
                self._work = partial(self._decode, workload.decoder())
            else:
                self._work = partial(self._write, peers[name], workload.encoder())
        self._time(1)

    def time(self) -> Seconds:
        """For each input. `start_up` is the CPU time of the whole job on one."""
        one, whole = self._time(1), self._time(self._inputs)
        added = {clock: (whole[clock] - one[clock]) / (self._inputs - 1) for clock in whole}
        return added | {"start_up": one["cpu"], "cpu_with_start_up": whole["cpu"] / self._inputs}

    def _time(self, inputs: int) -> Seconds:
        def work() -> int:
            self._work(inputs)
            return 1

        seconds = stopwatch(work)
        if self._out.exists():
            shutil.rmtree(self._out)
        return seconds

    def _prep(self, inputs: int) -> None:
        run_command(self._workload.command(self._out, inputs, "--workers", 1))

    def _decode(self, decode: Callable, inputs: int) -> None:
        deque(map(decode, groups(self._workload, range(inputs))), 0)

    def _write(self, peer: Peer, encode: Callable, inputs: int) -> None:
        encoded = map(encode, groups(self._workload, range(inputs)))
        peer.write(self._out, (record for records in encoded for record in records))


def groups(workload: Workload, numbers: Sequence[int]) -> Iterator[Sequence[int]]:
    size = workload.inputs_at_once
    return (numbers[start : start + size] for start in range(0, len(numbers), size))


def measure(workload: Workload, repeats: int) -> dict[str, dict]:
    _check_same_samples(workload)
    page_cache.load(workload.folder)
    names = [OURS, *(peer.name for peer in peers_for(workload)), DECODING]
    with ExitStack() as stack:
        hosts = {name: stack.enter_context(Host(Job, workload, name)) for name in names}
        runs = {Entry(name, 1, 1): partial(host.call, "time") for name, host in hosts.items()}
        result = {
            "input": workload.input_name,
            "target": workload.preparing_target,
            "runs": race(f"Preparing {workload.recipe}", runs, repeats),
        }
    return {workload.recipe: result}


def _check_same_samples(workload: Workload) -> None:
    """A ratio means something only if both sides do the same work."""
    out, inputs = workload.folder / "exact", workload.fewest_inputs
    run_command(workload.command(out, inputs, *workload.exact_options))
    ours, theirs = (
        [(sizes_in(record), record[HEADER.size :]) for record in records]
        for records in (workload.stored_records(out), workload.encoder(exact=True)(range(inputs)))
    )
    if ours != theirs:
        raise SystemExit(f"error: prep {workload.recipe} and the usual way give other samples.")
    shutil.rmtree(out)
