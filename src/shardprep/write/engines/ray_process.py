"""Driving Ray from a child process, unless the user has connected it.

A process that connects to Ray has its signal handlers, its variables and its standard error taken
over, cannot always be interrupted, and is ended outright when the cluster's head is lost.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Generator, Iterator, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import IO

from shardprep.errors import JobError, ShardprepError
from shardprep.write.engines import ray_joining
from shardprep.write.engines.ray_briefing import Briefing
from shardprep.write.engines.ray_joining import CONNECTED, CONNECTING, WANTED, Order
from shardprep.write.engines.tasks import Report

_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[2]); "
    "from shardprep.write.engines.ray_child import serve; serve(int(sys.argv[1]))"
)
_SECONDS_TO_CONNECT = 20.0
_SECONDS_TO_STOP = 25.0
_LONGEST_RAY_FOLDER = 20  # Ray keeps sockets deep inside it, and their paths must be short.


def on_cluster(
    address: str, briefing: Briefing, tasks: Iterator[bytes], most: int | None
) -> Generator[Report, None, None]:
    ray_joining.knock(address)
    yield from _drive(Order(briefing, address, most), tasks, ray_joining.client_variables())


def on_this_machine(
    cpus: int, briefing: Briefing, tasks: Iterator[bytes]
) -> Generator[Report, None, None]:
    parent = None if len(tempfile.gettempdir()) <= _LONGEST_RAY_FOLDER else "/tmp"
    with tempfile.TemporaryDirectory("", "ray-", parent, ignore_cleanup_errors=True) as folder:
        order = Order(briefing, cpus=cpus, folder=folder)
        yield from _drive(order, tasks, ray_joining.private_cluster_variables())


def _drive(
    order: Order, tasks: Iterator[bytes], variables: Mapping[str, str]
) -> Generator[Report, None, None]:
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
                connection.send(order)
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
                    if order.address and not connection.poll(_SECONDS_TO_CONNECT):
                        raise ray_joining.explain_silence(order.address)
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


def _stop(child: "subprocess.Popen[bytes]", patience: float) -> None:
    """It tidies up once its connection is closed. A cluster that it started is in its group."""
    try:
        with suppress(subprocess.TimeoutExpired):
            child.wait(patience)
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
