"""The Ray engine: a task for each shard. Ray places them, and retries those whose node is lost."""

import importlib.util
import os
import sys
from collections.abc import Generator, Iterator
from contextlib import closing

from shardprep.errors import OptionError
from shardprep.write.engines import ray_process
from shardprep.write.engines.ray_briefing import brief, pack_task
from shardprep.write.engines.tasks import Report, Task
from shardprep.write.settings import Settings
from shardprep.write.shard import Assignment


def run_tasks(
    assignment: Assignment, tasks: Iterator[Task], settings: Settings
) -> Generator[Report, None, None]:
    if importlib.util.find_spec("ray") is None:
        raise OptionError("--engine ray needs another package: pip install ray")
    briefing, packed_tasks = brief(assignment), map(pack_task, tasks)
    most = None if settings.workers is None else settings.worker_count()
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        from shardprep.write.engines.ray_dispatch import Dispatch

        with closing(Dispatch(briefing, packed_tasks, most).reports()) as reports:
            yield from filter(None, reports)
        return
    address = settings.ray_address or os.environ.get("RAY_ADDRESS")
    if address and address != "local":
        yield from ray_process.on_cluster(address, briefing, packed_tasks, most)
    else:
        yield from ray_process.on_this_machine(settings.worker_count(), briefing, packed_tasks)
