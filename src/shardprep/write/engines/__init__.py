"""Where shards are built. An engine takes tasks as it has room, and yields reports."""

from collections.abc import Generator, Iterator

from shardprep.write.engines import local
from shardprep.write.engines.tasks import Report, Task
from shardprep.write.settings import Settings
from shardprep.write.shard import Assignment


def run_tasks(
    assignment: Assignment, tasks: Iterator[Task], settings: Settings, locks: tuple[int, ...]
) -> Generator[Report, None, None]:
    """Every task that is taken ends in a `Built` or a `Failed`. Closing this ends the work."""
    if settings.engine == "ray":
        from shardprep.write.engines import on_ray

        return on_ray.run_tasks(assignment, tasks, settings)
    return local.run_tasks(assignment, tasks, settings.worker_count(), locks)
