"""A Ray worker: it checks its node, takes on the driver's surroundings, and builds shards."""

import dataclasses
import os
import pickle
import socket
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from shardprep.errors import JobError, ShardprepError, StorageError
from shardprep.storage import Folder
from shardprep.write.changes import describe_library_changes
from shardprep.write.engines.ray_briefing import Briefing, unpack_task, variables_to_adopt
from shardprep.write.engines.tasks import Builder, Failed, pack_assignment
from shardprep.write.shard import Assignment

_SECONDS_FOR_A_FILE_TO_SHOW = 2.0
_IDLE_SECONDS = 60.0

_builders: dict[str, Builder] = {}
_release: list[threading.Timer] = []


def build(packed_briefing: bytes, run: str, packed_task: bytes) -> bytes:
    """A pickled report, or the error that makes this node unfit for any shard."""
    while _release:
        _release.pop().cancel()
    if (builder := _builders.get(run)) is None:
        try:
            builder = _builders[run] = _settle_in(pickle.loads(packed_briefing))
        except ShardprepError as error:
            return pickle.dumps(error)
    report = builder.build(unpack_task(packed_task), lambda inputs, rejected: None)
    if isinstance(report, Failed) and isinstance(report.error, StorageError):
        report = Failed(report.shard, _placed(report.error, pickle.loads(packed_briefing)))
    # A Ray that outlives the job keeps its idle workers, which should not keep their encoders.
    _release.append(timer := threading.Timer(_IDLE_SECONDS, _builders.clear))
    timer.daemon = True
    timer.start()
    return pickle.dumps(report)


def _node() -> str:
    return f"the Ray node {socket.gethostname()}"


def _placed(error: StorageError, briefing: Briefing) -> StorageError:
    if socket.gethostname() == briefing.host:
        return error
    return StorageError(
        f"{error}\nThat was on {_node()}. Each node must reach the source and the output "
        "by the same paths as the driver."
    )


def _settle_in(briefing: Briefing) -> Builder:
    with suppress(OSError):
        os.chdir(briefing.working_folder)
    os.environ.update(variables_to_adopt(briefing.variables, os.environ))
    try:
        assignment: Assignment = pickle.loads(briefing.packed_assignment)
        libraries = assignment.recipe.libraries()
    except ShardprepError:
        raise
    except Exception as error:
        raise JobError(
            f"the recipe cannot be loaded on {_node()}: {type(error).__name__}: {error}\n"
            "Install what it imports on every node, or put that in a folder that they share."
        ) from error
    if changes := describe_library_changes(briefing.libraries, libraries):
        raise JobError(
            f"{_node()} has other libraries than the driver: {'; '.join(changes)}.\n"
            "They shape the samples, so install the same versions on every node."
        )
    if briefing.marker and not _shows(assignment.folder, briefing.marker):
        raise StorageError(
            f"{assignment.folder.label()} is on a disk that {_node()} does not share.\n"
            "Write to a bucket, or to a disk that every node mounts at the same path."
        )
    if briefing.marker or os.path.isdir(assignment.survey.scratch):
        return Builder(briefing.packed_assignment)
    # The driver's temporary folder is not here. The run ends by removing this one.
    scratch = os.path.join(tempfile.gettempdir(), f"shardprep-{briefing.run}")
    os.makedirs(scratch, mode=0o700, exist_ok=True)
    survey = dataclasses.replace(assignment.survey, scratch=scratch)
    return Builder(pack_assignment(dataclasses.replace(assignment, survey=survey)))


def _shows(folder: Folder, name: str) -> bool:
    deadline = time.monotonic() + _SECONDS_FOR_A_FILE_TO_SHOW
    while not folder.has(name):
        if time.monotonic() > deadline:
            return False
        for parent in reversed(Path(folder.address(name)).parents):
            with suppress(OSError):  # Opening a folder makes NFS drop what it remembers of it.
                os.close(os.open(parent, os.O_RDONLY))
        time.sleep(0.1)
    return True
