"""Handing shards to a connected Ray, a bounded number at a time.

`serve` is what the driver's child process runs. The functions that Ray runs are nested, so they
travel as code, and can report a node on which shardprep is not installed.
"""

import pickle
import re
import shutil
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from typing import Any

import ray
from ray.exceptions import NodeDiedError, OutOfMemoryError, RayError, WorkerCrashedError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from shardprep.errors import JobError, ShardprepError
from shardprep.write.engines.local import WORKER_ENVIRONMENT
from shardprep.write.engines.ray_cluster import (
    CONNECTED,
    CONNECTING,
    WANTED,
    ClusterRequest,
    connect,
)
from shardprep.write.engines.ray_worker import WorkerEnv, pack_task, unpack_task
from shardprep.write.shard import AnyTask, Failed, Report

_RETRIES, _GUARDED_RETRIES = 1, 3
_TICK_SECONDS = 0.2
_SECONDS_TO_TIDY = 10.0
_SECONDS_WITHOUT_A_CPU = 5.0
_SECONDS_TO_REPLACE_ALL_NODES = 120.0
_FEWEST_WAITING = 16
_STARTED_BY_HAND = re.compile(r"node_[0-9a-f]{56}")


def serve(descriptor: int) -> None:
    """Connect to Ray, and dispatch the driver's tasks until it closes the connection.

    A tick is sent whenever there is no report, so that a closed connection is soon noticed.
    """
    connection = Connection(descriptor)
    request: ClusterRequest = connection.recv()
    try:
        with suppress(EOFError, ConnectionError):
            try:
                _dispatch(request, connection)
            except ShardprepError as error:
                connection.send(error)
            else:
                connection.send(StopIteration)
    finally:
        ray.shutdown()
        if request.folder:  # The driver would, unless it was killed.
            shutil.rmtree(request.folder, ignore_errors=True)


def _dispatch(request: ClusterRequest, connection: Connection) -> None:
    def next_task() -> bytes:
        connection.send(WANTED)
        return connection.recv_bytes()

    connection.send(CONNECTING)
    connect(request)
    connection.send(CONNECTED)
    with closing(Dispatcher(request.env, iter(next_task, b""), request.most).reports()) as reports:
        for report in reports:
            connection.send(report)


# Few at first, as an input that hangs its decoder costs a time-out for each.


class Dispatcher:
    """Submits packed tasks to Ray, `most` at a time or else as many as its CPUs call for."""

    def __init__(self, env: WorkerEnv, tasks: Iterator[bytes], most: int | None) -> None:
        self._env, self._tasks, self._most = env, tasks, most
        self._pending: dict[Any, bytes] = {}
        self._cpus, self._next_count = 0, 0.0
        self._cpus_due = time.monotonic() + _SECONDS_WITHOUT_A_CPU
        # Ray gives each set of variables new workers. Its dashboard shows them, so none is secret.
        self._runtime_env = {"env_vars": {**WORKER_ENVIRONMENT, "SHARDPREP_RUN": env.run}}
        self._build = self._remote(_shard_builder(env), num_cpus=1, max_retries=_RETRIES)
        # As an object, which Ray neither logs nor shows, and sends to each node once.
        self._stored_env = ray.put(pickle.dumps(env))

    def reports(self) -> Generator[Report | None, None, None]:
        """Yield each report, or None as a tick when there is none. Closing this ends the tasks."""
        try:
            while True:
                self._count_cpus()
                # Tasks that wait keep the workers busy, and show an autoscaler that there is more.
                room = self._most or self._cpus + max(self._cpus, _FEWEST_WAITING)
                while len(self._pending) < room and (task := next(self._tasks, None)):
                    self._submit(self._build, task)
                if not self._pending:
                    return
                ended = self._ended()
                yield from (map(self._report, ended) if ended else [None])
        finally:
            with suppress(RayError):
                self._tidy()

    def _remote(self, function: Any, **options: Any) -> Any:
        return ray.remote(runtime_env=self._runtime_env, **options)(function)

    def _submit(self, build: Any, task: bytes) -> None:
        self._pending[build.remote(self._stored_env, task)] = task

    def _ended(self) -> list[Any]:
        pending = list(self._pending)
        ray.wait(pending, timeout=_TICK_SECONDS)
        return ray.wait(pending, num_returns=len(pending), timeout=0)[0]

    def _report(self, ended: Any) -> Report | None:
        task = self._pending.pop(ended)
        try:
            result = ray.get(ended)
        except (WorkerCrashedError, OutOfMemoryError, NodeDiedError):
            return self._after_crashes(unpack_task(task))
        except RayError as error:
            shard, reason = unpack_task(task).shard, str(error).strip()
            cure = "Check the cluster, and run the same command again; finished shards are kept."
            return Failed(shard, JobError(f"Ray could not build shard {shard}: {reason}\n{cure}"))
        if isinstance(result, str):
            raise JobError(result)
        report: Report | ShardprepError = pickle.loads(result)
        if isinstance(report, ShardprepError):
            raise report
        return report

    def _after_crashes(self, task: AnyTask) -> Failed | None:
        """Resubmit as guarded a task whose workers died, or fail it if it was guarded already."""
        if not task.guarded:
            build = self._build.options(max_retries=_GUARDED_RETRIES)
            self._submit(build, pack_task(task._replace(guarded=True)))
            return None
        error = JobError(
            f"Ray's workers kept dying on {task.describe()}.\nIf memory ran out, run the command "
            "again with fewer --workers; finished shards are kept."
        )
        return Failed(task.shard, error)

    def _count_cpus(self) -> None:
        if (now := time.monotonic()) < self._next_count:
            return
        self._next_count = now + 1
        self._cpus = int(ray.cluster_resources().get("CPU", 0))
        if self._cpus:
            self._cpus_due = now + _SECONDS_TO_REPLACE_ALL_NODES
        elif now > self._cpus_due and not _can_add_cpus():
            raise JobError(
                "the Ray cluster has no CPU, and no autoscaler that could add one.\n"
                "Add a node with `ray start --address`, and run the same command again."
            )

    def _tidy(self) -> None:
        for unfinished in reversed(self._pending):  # Those that wait, before a worker is free.
            ray.cancel(unfinished, force=True)
        _wait_for_all(list(self._pending))
        if not self._env.marker:
            remove = self._remote(_scratch_remover(self._env), num_cpus=0, max_retries=0)
            nodes = ray.nodes()  # type: ignore[no-untyped-call]
            places = [
                NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
                for node in nodes
                if node["Alive"] and node["Resources"].get("CPU")
            ]
            _wait_for_all([remove.options(scheduling_strategy=each).remote() for each in places])


def _wait_for_all(tasks: list[Any]) -> None:
    if tasks:
        ray.wait(tasks, num_returns=len(tasks), timeout=_SECONDS_TO_TIDY)


def _can_add_cpus() -> bool:
    """Return whether an autoscaler could add a CPU.

    Ray has no public way to ask. If the private one is gone, the answer is no.
    """
    with suppress(Exception):
        config = ray._private.state.state.get_cluster_config()
        return any(
            group.resources.get("CPU") and group.max_count
            for group in config.node_group_configs
            if not _STARTED_BY_HAND.fullmatch(group.name)
        )
    return False


def _shard_builder(env: WorkerEnv) -> Callable[[bytes, bytes], bytes | str]:
    """Return the remote function. It gives a pickle, or an error's text if it cannot make one."""
    run, version = env.run, env.version
    first, last = env.own_paths, env.installed_paths

    def build_shard(packed_env: bytes, packed_task: bytes) -> bytes | str:
        import importlib
        import socket
        import sys

        sys.path[:] = dict.fromkeys([*first, *sys.path, *last])
        try:
            if (found := importlib.import_module("shardprep").__version__) != version:
                raise ImportError(f"it has version {found}")
            from shardprep.write.engines.ray_worker import build
        except Exception as error:
            return (
                f"the Ray node {socket.gethostname()} cannot import shardprep {version}: {error}.\n"
                f"Install that version for {sys.executable} on every node."
            )
        return build(packed_env, run, packed_task)

    return build_shard


def _scratch_remover(env: WorkerEnv) -> Callable[[], None]:
    name = f"shardprep-{env.run}"

    def remove_scratch() -> None:
        import os
        import shutil
        import tempfile

        shutil.rmtree(os.path.join(tempfile.gettempdir(), name), ignore_errors=True)

    return remove_scratch
