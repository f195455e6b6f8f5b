"""What a driver and its workers tell each other, and how a worker does a task."""

import pickle
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

from shardprep import storage
from shardprep.errors import JobError, ShardprepError
from shardprep.interface import Encoder, Input
from shardprep.write.ledger import Entry
from shardprep.write.shard import Assignment, build_shard, recipe_fault


class Task(NamedTuple):
    shard: int
    inputs: list[Input]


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
    """A recipe from a script or a notebook, which no worker could import, travels as code."""
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(assignment))
    except Exception as error:
        raise JobError(
            f"the recipe {assignment.recipe.name} cannot be sent to workers: {error}.\n"
            "Open files and connections in its encoder, not in the recipe or a global."
        ) from error


class Builder:
    """One for each worker and job. It makes the encoder when it gets its first task."""

    def __init__(self, packed_assignment: bytes) -> None:
        self._packed_assignment = packed_assignment
        self._ready: tuple[Assignment, Encoder] | None = None
        self._context = ExitStack()

    def build(self, task: Task, advanced: Callable[[int, int], None]) -> Built | Failed:
        """`advanced` hears the inputs done and rejected so far."""
        try:
            return Built(
                task.shard, build_shard(*self._prepare(), task.shard, task.inputs, advanced)
            )
        except ShardprepError as error:
            return Failed(task.shard, error)
        except Exception as error:
            return Failed(task.shard, recipe_fault(f"shard {task.shard}", error))

    def _prepare(self) -> tuple[Assignment, Encoder]:
        if self._ready is None:
            assignment: Assignment = pickle.loads(self._packed_assignment)
            self._context.enter_context(storage.use_options(assignment.remote))
            self._ready = (
                assignment,
                assignment.recipe.encoder(assignment.source, assignment.survey),
            )
        return self._ready
