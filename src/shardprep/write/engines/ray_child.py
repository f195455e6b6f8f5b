"""The child process that connects to Ray, or starts it, and dispatches the driver's tasks."""

import shutil
from contextlib import closing, suppress
from multiprocessing.connection import Connection

import ray

from shardprep.errors import ShardprepError
from shardprep.write.engines import ray_joining
from shardprep.write.engines.ray_dispatch import Dispatch
from shardprep.write.engines.ray_joining import CONNECTED, CONNECTING, WANTED, Order


def serve(descriptor: int) -> None:
    """A closed connection is the word to stop. Ticks are sent so that this is soon noticed."""
    connection = Connection(descriptor)
    order: Order = connection.recv()
    try:
        with suppress(EOFError, ConnectionError):
            try:
                _dispatch(order, connection)
            except ShardprepError as error:
                connection.send(error)
            else:
                connection.send(StopIteration)
    finally:
        ray.shutdown()
        if order.folder:  # The driver would, unless it was killed.
            shutil.rmtree(order.folder, ignore_errors=True)


def _dispatch(order: Order, connection: Connection) -> None:
    def next_task() -> bytes:
        connection.send(WANTED)
        return connection.recv_bytes()

    connection.send(CONNECTING)
    ray_joining.connect(order)
    connection.send(CONNECTED)
    with closing(Dispatch(order.briefing, iter(next_task, b""), order.most).reports()) as reports:
        for report in reports:
            connection.send(report)
