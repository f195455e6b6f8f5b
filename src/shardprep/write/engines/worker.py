"""A local worker process: it builds the shards that it is sent, and reports back."""

import functools
import os
import pickle
import queue
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection

from shardprep.write.engines.tasks import Advanced, Builder

_SECONDS_BETWEEN_REPORTS = 0.2


def serve(descriptor: int) -> None:
    connection = Connection(descriptor)
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(connection, inbox), daemon=True).start()
    builder, next_report = Builder(inbox.get()), 0.0

    def advanced(shard: int, inputs: int, rejected: int) -> None:
        nonlocal next_report
        if (now := time.monotonic()) >= next_report:
            next_report = now + _SECONDS_BETWEEN_REPORTS
            connection.send(Advanced(shard, inputs, rejected))

    with suppress(ConnectionError):
        while True:
            task = pickle.loads(inbox.get())
            connection.send(builder.build(task, functools.partial(advanced, task.shard)))


def _listen(connection: Connection, inbox: queue.SimpleQueue[bytes]) -> None:
    try:
        while True:
            inbox.put(connection.recv_bytes())
    finally:
        os._exit(0)  # The driver has gone, so stop at once, even in the middle of a shard.
