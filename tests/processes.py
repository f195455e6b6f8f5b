"""Stand-ins for child processes, whose start would cost most tests more than their own work.

Shards are built, and guarded decoders are called, by the real code in the test's process. All that
would cross a pipe is still pickled. A test marked `processes` or `slow` gets real children.
"""

import itertools
import pickle
import signal
from contextlib import contextmanager
from unittest import mock

import pytest

from shardprep.interface.recipe import _DEFINED
from shardprep.isolation import Isolated, _attempt, _unwrap
from shardprep.storage.files import _settings
from shardprep.write.engines import local
from shardprep.write.shard import Advanced, Builder, pack_config

_real = [True]
_run_in_workers, _start_child, _call_child = local.run_tasks, Isolated.start, Isolated.__call__


def are_real():
    return _real[-1]


@contextmanager
def real(wanted=True):
    """Within the block, children are real processes, or stand-ins if `wanted` is false."""
    _real.append(wanted)
    try:
        with (
            mock.patch.object(local, "run_tasks", _run_in_workers if wanted else _run_here),
            mock.patch.object(Isolated, "start", _start_child if wanted else _start_here),
            mock.patch.object(Isolated, "__call__", _call_child if wanted else _call_here),
        ):
            yield
    finally:
        _real.pop()


def _run_here(config, tasks, workers, locks):
    """The workers take turns. Each has its own copy of the job, and its own encoder."""
    packed = pack_config(config)
    builders = [Builder(packed) for _ in range(workers)]
    with _own_state_kept():
        for builder, task in zip(itertools.cycle(builders), tasks):
            yield from map(_piped, _build(builder, _piped(task)))


def _build(builder, task):
    reports = []
    last = builder.build(task, lambda *counts: reports.append(Advanced(task.shard, *counts)))
    return [*reports[:1], last]  # A worker sends its first report, and the others only at times.


def _start_here(isolated):
    if "function" not in vars(isolated):
        with _own_state_kept():
            isolated.function = _unwrap(_attempt(_piped(isolated._make)))


def _call_here(isolated, label, *arguments):
    _start_here(isolated)
    with _own_state_kept():
        return _unwrap(_piped(_attempt(isolated.function, *_piped(arguments))))


def _piped(value):
    return pickle.loads(pickle.dumps(value))


@contextmanager
def _own_state_kept():
    """A child keeps the job's storage options, and the classes that it unpickles, for life."""
    options, recipes = list(_settings), list(_DEFINED)
    try:
        yield
    finally:
        _settings[:], _DEFINED[:] = options, recipes


def fail_on_alarm():
    """An input's time-out ends the worker's process, and must not end pytest's."""
    advice = "an input timed out in the test's own process; mark the test `processes`"
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail(advice))
