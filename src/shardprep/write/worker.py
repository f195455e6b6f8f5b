"""A worker process: it builds the shards that it is sent, and reports back."""

import os
import pickle
import queue
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

from shardprep.errors import ShardprepError
from shardprep.interface import Encoder, Input
from shardprep.write.shard import Assignment, build_shard, recipe_fault

_SECONDS_BETWEEN_REPORTS = 0.2


class Task(NamedTuple):
    shard: int
    inputs: list[Input]


class Advanced(NamedTuple):
    shard: int
    inputs: int
    rejected: int


class Built(NamedTuple):
    shard: int


class Failed(NamedTuple):
    shard: int
    error: ShardprepError


Report = Advanced | Built | Failed


def serve(descriptor: int) -> None:
    connection = Connection(descriptor)
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(connection, inbox), daemon=True).start()
    builder = _Builder(connection, inbox.get())
    with suppress(ConnectionError):
        while True:
            connection.send(builder.build(pickle.loads(inbox.get())))


def _listen(connection: Connection, inbox: queue.SimpleQueue[bytes]) -> None:
    try:
        while True:
            inbox.put(connection.recv_bytes())
    finally:
        os._exit(0)  # The driver has gone, so stop at once, even in the middle of a shard.


class _Builder:
    def __init__(self, connection: Connection, pickled_assignment: bytes) -> None:
        self._connection = connection
        self._pickled_assignment = pickled_assignment
        self._ready: tuple[Assignment, Encoder] | None = None
        self._next_report = 0.0

    def build(self, task: Task) -> Built | Failed:
        def advanced(inputs: int, rejected: int) -> None:
            if (now := time.monotonic()) >= self._next_report:
                self._next_report = now + _SECONDS_BETWEEN_REPORTS
                self._connection.send(Advanced(task.shard, inputs, rejected))

        try:
            build_shard(*self._prepare(), task.shard, task.inputs, advanced)
        except ShardprepError as error:
            return Failed(task.shard, error)
        except Exception as error:
            return Failed(task.shard, recipe_fault(f"shard {task.shard}", error))
        return Built(task.shard)

    def _prepare(self) -> tuple[Assignment, Encoder]:
        if self._ready is None:
            assignment: Assignment = pickle.loads(self._pickled_assignment)
            self._ready = (
                assignment,
                assignment.recipe.encoder(assignment.source, assignment.survey),
            )
        return self._ready
