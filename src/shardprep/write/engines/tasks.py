"""What a driver and its workers tell each other, and how a worker does a task."""

import functools
import signal
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from shardprep.errors import ShardprepError
from shardprep.interface import Encoder, Input
from shardprep.interface.recipe import pack_for_workers
from shardprep.write import guard
from shardprep.write.ledger import Entry
from shardprep.write.shard import Assignment, build_shard, recipe_fault


class Task(NamedTuple):
    shard: int
    inputs: list[Input]
    expected: int | None = None
    """The checksum of its index, if it is being rebuilt for a finished dataset."""
    guarded: bool = False
    """Set once a worker has died on it."""


class Advanced(NamedTuple):
    shard: int
    inputs: int
    rejected: int


class Built(NamedTuple):
    shard: int
    entry: Entry


class Failed(NamedTuple):
    shard: int
    error: ShardprepError


Report = Advanced | Built | Failed


def pack_assignment(assignment: Assignment) -> bytes:
    return pack_for_workers(assignment.recipe, assignment)


class Builder:
    """One for each worker and job. It makes the encoder when it gets its first task."""

    def __init__(self, packed_assignment: bytes) -> None:
        self._packed_assignment = packed_assignment

    @functools.cached_property
    def _assignment(self) -> Assignment:
        return guard.unpack_assignment(self._packed_assignment)

    @functools.cached_property
    def _encoder(self) -> Encoder:
        job = self._assignment
        encoder = job.recipe.encoder(job.source, job.survey)
        return guard.Alarmed(encoder, job.seconds_per_input) if job.seconds_per_input else encoder

    def build(self, task: Task, advanced: Callable[[int, int], None]) -> Built | Failed:
        """`advanced` hears the inputs done and rejected so far."""
        try:
            with self._encoder_for(task) as encoder:
                entry = build_shard(
                    self._assignment, encoder, task.shard, task.inputs, advanced, task.expected
                )
        except ShardprepError as error:
            return Failed(task.shard, error)
        except Exception as error:
            return Failed(task.shard, recipe_fault(f"shard {task.shard}", error))
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
        return Built(task.shard, entry)

    def _encoder_for(self, task: Task) -> AbstractContextManager[Encoder]:
        if task.guarded and (seconds := self._assignment.seconds_per_input):
            return guard.isolated_encoder(self._packed_assignment, seconds)
        return nullcontext(self._encoder)
