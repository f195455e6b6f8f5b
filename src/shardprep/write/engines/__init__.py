"""Where the work is done. An engine takes tasks as it has room, and yields reports."""

from collections.abc import Generator, Iterator

from shardprep.write.engines import local
from shardprep.write.settings import Settings
from shardprep.write.shard import AnyTask, Report, WorkerConfig


def run_tasks(
    config: WorkerConfig, tasks: Iterator[AnyTask], settings: Settings, locks: tuple[int, ...]
) -> Generator[Report, None, None]:
    """Yield reports until each task has given its result, or `Failed`. Closing this ends them."""
    if settings.engine == "ray":
        from shardprep.write.engines import ray_driver

        return ray_driver.run_tasks(config, tasks, settings)
    return local.run_tasks(config, tasks, settings.worker_count(), locks)
