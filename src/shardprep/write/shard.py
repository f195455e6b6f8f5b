"""Building one shard. Doing it twice, even at once, gives the same files."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from shardprep.errors import BadInputError, JobError, ShardprepError
from shardprep.format.columns import packed_checksum
from shardprep.format.compression import Compression
from shardprep.format.layout import index_name, shard_name
from shardprep.format.shard_index import ShardRow
from shardprep.format.shard_writer import ShardWriter
from shardprep.interface import Encoder, Input, Recipe, Record, Rejection, Survey, Tally
from shardprep.storage import Folder, RemoteOptions
from shardprep.write.ledger import Entry

Result = Record | Rejection | Tally

_MOST_IN_A_GROUP = 12
_GROUP_BYTES = 2_500_000


@dataclass(frozen=True)
class Assignment:
    """What every shard of a job has in common."""

    recipe: Recipe
    source: str
    survey: Survey
    job: str
    folder: Folder
    stop_at_rejection: bool
    compress: Compression
    remote: RemoteOptions
    """For sources at URLs."""
    seconds_per_input: float | None
    """None where an input is a span of rows, of which no one could be blamed."""


class RejectedInputError(JobError):
    """`--on-error fail` met a bad input."""

    def __init__(self, rejection: Rejection) -> None:
        super().__init__(rejection)
        self.rejection = rejection


class _NoSampleError(Exception):
    """Drops the tar of a shard whose inputs were all rejected."""


def build_shard(
    assignment: Assignment,
    encoder: Encoder,
    number: int,
    inputs: Sequence[Input],
    advanced: Callable[[int, int], None],
    expected: int | None = None,
) -> Entry:
    """Publish the tar, then its index. `advanced` hears the inputs done and rejected so far."""
    folder, recipe = assignment.folder, assignment.recipe
    with suppress(_NoSampleError), folder.create(shard_name(number)) as sink:
        writer = ShardWriter(
            sink,
            number,
            blocks=recipe.blocks,
            numbered=recipe.numbered,
            compress=assignment.compress,
        )
        for done in write_inputs(writer, encoder, inputs):
            if assignment.stop_at_rejection and writer.rejections:
                raise RejectedInputError(writer.rejections[0])
            advanced(done, len(writer.rejections))
        index = writer.finish(assignment.job)
        if expected not in (None, packed_checksum(index)):
            now = "".join(f" ({each.place}: {each.reason})" for each in writer.rejections[:1])
            raise JobError(
                f"{folder.label(shard_name(number))} does not come out as it was{now}.\n"
                "Copy it again, or prepare the dataset anew with --overwrite."
            )
        if not writer.totals.samples:
            raise _NoSampleError
    folder.write(index_name(number), index)
    return Entry(ShardRow(writer.totals, packed_checksum(index), writer.lines), writer.counts)


def write_inputs(writer: ShardWriter, encoder: Encoder, inputs: Sequence[Input]) -> Iterator[int]:
    """Encode each input into `writer`, and yield how many are done."""
    if prefetch := getattr(encoder, "prefetch", None):
        prefetch([item for item in inputs if item.problem is None])
    done = 0
    for group in _groups(inputs):
        # Decoding empties the processor's caches, so the writer's code is quicker run in bursts.
        results: list[Iterable[Result]] = [encode_input(encoder, item) for item in group]
        if len(group) > 1:
            results = list(map(list, results))
        for item, own in zip(group, results, strict=True):
            writer.start_input()
            for result in own:
                _store(writer, item, result)
            done += 1
            yield done


def _groups(inputs: Sequence[Input]) -> Iterator[list[Input]]:
    group: list[Input] = []
    for item in inputs:
        if group and (
            len(group) == _MOST_IN_A_GROUP
            or item.weight + sum(each.weight for each in group) > _GROUP_BYTES
        ):
            yield group
            group = []
        group.append(item)
    yield group


def encode_input(encoder: Encoder, item: Input) -> Iterator[Result]:
    try:
        if item.problem is not None:
            raise BadInputError(item.problem)
        yield from encoder(item)
    except BadInputError as error:
        yield Rejection(item.source, str(error))
    except ShardprepError:
        raise
    except Exception as error:
        # Not a rejection: a fault in the recipe must not pass for bad data.
        raise recipe_fault(item.source, error) from error


def _store(writer: ShardWriter, item: Input, result: Result) -> None:
    try:
        writer.add(result)
    except BadInputError as error:
        writer.add(Rejection(item.source, str(error)))
    except (ValueError, TypeError, MemoryError) as error:
        raise recipe_fault(item.source, error) from error


def recipe_fault(place: str, error: Exception) -> JobError:
    if isinstance(error, MemoryError):
        return JobError(f"{place}: memory ran out.\nRun the command again with fewer --workers.")
    fault = JobError(f"{place}: the recipe failed with {type(error).__name__}: {error}")
    fault.add_note("".join(traceback.format_exception(error)))  # A cause does not cross a pipe.
    return fault
