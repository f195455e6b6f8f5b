"""The Ray engine: a task for each shard. Ray places them, and retries those whose node is lost.

A process that connects to Ray has its signal handlers, its variables and its standard error taken
over, cannot always be interrupted, and is ended outright when the cluster's head is lost. So unless
the user has connected already, a child process does, and this module never imports Ray itself.
"""

import importlib.util
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from typing import IO

from shardprep.errors import JobError, OptionError, ShardprepError
from shardprep.write.engines.ray_cluster import (
    CONNECTED,
    CONNECTING,
    WANTED,
    ClusterRequest,
    check_address,
    client_variables,
    explain_silence,
    private_cluster_variables,
)
from shardprep.write.engines.ray_worker import WorkerEnv, capture_env, pack_task
from shardprep.write.settings import Settings
from shardprep.write.shard import AnyTask, Report, WorkerConfig

_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[2]); "
    "from shardprep.write.engines.ray_dispatch import serve; serve(int(sys.argv[1]))"
)
_SECONDS_TO_CONNECT = 20.0
_SECONDS_TO_STOP = 25.0
_LONGEST_RAY_FOLDER = 16  # Ray keeps sockets deep inside it, and their paths must be short.


def run_tasks(
    config: WorkerConfig, tasks: Iterator[AnyTask], settings: Settings
) -> Generator[Report, None, None]:
    """Build shards on the Ray that is connected, the one at an address, or a new local one."""
    if importlib.util.find_spec("ray") is None:
        raise OptionError("--engine ray needs another package: pip install ray")
    env, packed_tasks = capture_env(config), map(pack_task, tasks)
    most = None if settings.workers is None else settings.worker_count()
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        from shardprep.write.engines.ray_dispatch import Dispatcher

        with closing(Dispatcher(env, packed_tasks, most).reports()) as reports:
            yield from filter(None, reports)
        return
    address = settings.ray_address or os.environ.get("RAY_ADDRESS")
    if address and address != "local":
        yield from _on_cluster(address, env, packed_tasks, most)
    else:
        yield from _on_this_machine(settings.worker_count(), env, packed_tasks)


def _on_cluster(
    address: str, env: WorkerEnv, tasks: Iterator[bytes], most: int | None
) -> Generator[Report, None, None]:
    check_address(address)
    yield from _drive(ClusterRequest(env, address, most), tasks, client_variables())


def _on_this_machine(
    cpus: int, env: WorkerEnv, tasks: Iterator[bytes]
) -> Generator[Report, None, None]:
    parent = None if len(tempfile.gettempdir()) <= _LONGEST_RAY_FOLDER else "/tmp"
    with tempfile.TemporaryDirectory("", "ray-", parent, ignore_cleanup_errors=True) as folder:
        request = ClusterRequest(env, cpus=cpus, folder=folder)
        yield from _drive(request, tasks, private_cluster_variables())


def _drive(
    request: ClusterRequest, tasks: Iterator[bytes], variables: Mapping[str, str]
) -> Generator[Report, None, None]:
    """Start the child, answer its requests for tasks, and yield its reports."""
    ours, theirs = socket.socketpair()
    paths, connected = json.dumps(list(map(str, sys.path))), False
    with Connection(ours.detach()) as connection, tempfile.TemporaryFile() as log:
        with theirs:
            child = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, str(theirs.fileno()), paths],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=(theirs.fileno(),),
                env={**variables, **os.environ},
                start_new_session=True,  # Ctrl-C reaches the driver alone.
            )
        try:
            with suppress(ConnectionError):  # Its death shows when its answer is awaited.
                connection.send(request)
            while True:
                try:
                    message = connection.recv()
                except (EOFError, ConnectionError):
                    raise _explain_loss(log) from None
                if message is StopIteration:
                    return
                if isinstance(message, ShardprepError):
                    raise message
                if message == CONNECTING:
                    if request.address and not connection.poll(_SECONDS_TO_CONNECT):
                        raise explain_silence(request.address)
                elif message == CONNECTED:
                    connected = True
                elif message == WANTED:
                    task = next(tasks, b"")
                    with suppress(ConnectionError):
                        connection.send_bytes(task)
                elif message is not None:
                    yield message
        finally:
            connection.close()
            _stop(child, _SECONDS_TO_STOP if connected else 0)


def _stop(child: "subprocess.Popen[bytes]", timeout: float) -> None:
    """Give the child `timeout` seconds to clean up, then kill it and any cluster it started."""
    try:
        with suppress(subprocess.TimeoutExpired):
            child.wait(timeout)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def _explain_loss(log: IO[bytes]) -> JobError:
    log.seek(max(0, log.seek(0, os.SEEK_END) - 2000))
    last_words = log.read().decode(errors="replace").strip().rpartition("\n")[2]
    return JobError(
        f"the connection to Ray was lost: {last_words or 'its driver was killed'}\n"
        "Check the cluster's head, and run the same command again; finished shards are kept."
    )
