"""The Ray engine: a task for each shard. Ray places them, and retries those whose node is lost."""

import functools
import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

from shardprep.errors import JobError, OptionError
from shardprep.write.engines.tasks import Builder, Built, Failed, Report, Task, pack_assignment
from shardprep.write.settings import Settings
from shardprep.write.shard import Assignment

_RETRIES = 3


def run_tasks(
    assignment: Assignment, tasks: Iterator[Task], settings: Settings
) -> Generator[Report, None, None]:
    with _cluster(settings) as ray:
        packed = ray.put(pack_assignment(assignment))
        build = ray.remote(num_cpus=1, max_retries=_RETRIES)(_build)
        pending: dict[Any, int] = {}
        try:
            while True:
                room = settings.workers or 2 * max(1, int(ray.cluster_resources().get("CPU", 0)))
                while len(pending) < room and (task := next(tasks, None)):
                    pending[build.remote(packed, task)] = task.shard
                if not pending:
                    return
                (done,), _ = ray.wait(list(pending))
                shard = pending.pop(done)
                try:
                    yield ray.get(done)
                except ray.exceptions.RayError as error:
                    yield Failed(shard, JobError(f"Ray could not build shard {shard}: {error}"))
        finally:
            for unfinished in pending:
                ray.cancel(unfinished, force=True)


@contextmanager
def _cluster(settings: Settings) -> Iterator[Any]:
    try:
        import ray
    except ImportError:
        raise OptionError("--engine ray needs an extra: pip install 'shardprep[ray]'") from None
    if ray.is_initialized():
        yield ray
        return
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address := settings.ray_address or os.environ.get("RAY_ADDRESS"):
        ray.init(address)
    else:
        ray.init("local", num_cpus=settings.worker_count(), include_dashboard=False)
    try:
        yield ray
    finally:
        ray.shutdown()


_builder_for = functools.lru_cache(1)(Builder)


def _build(packed_assignment: bytes, task: Task) -> Built | Failed:
    return _builder_for(packed_assignment).build(task, lambda inputs, rejected: None)
