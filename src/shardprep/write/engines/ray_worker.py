"""A Ray worker: it takes on the driver's environment, checks its node, and builds shards."""

import dataclasses
import os
import pickle
import secrets
import socket
import sys
import tempfile
import threading
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from shardprep.errors import JobError, ShardprepError, StorageError
from shardprep.storage import Folder, LocalFolder
from shardprep.write.changes import describe_library_changes
from shardprep.write.shard import AnyTask, Builder, Failed, WorkerConfig, pack_config

# Each of these makes sense only as a whole, so a node that has one of a set gets none of it.
_IDENTITY = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_SECURITY_TOKEN",
    "AWS_CREDENTIAL_EXPIRATION",
    "AWS_PROFILE",
    "AWS_DEFAULT_PROFILE",
    "AWS_ROLE_",
    "AWS_WEB_IDENTITY_",
    "AWS_CONTAINER_",
    "FSSPEC_S3_KEY",
    "FSSPEC_S3_SECRET",
    "FSSPEC_S3_TOKEN",
)
_SETS: tuple[tuple[str, ...], ...] = (
    _IDENTITY,
    ("AWS_ENDPOINT_URL", "FSSPEC_S3_ENDPOINT"),
    ("AWS_REGION", "AWS_DEFAULT_REGION"),
)

_SECONDS_FOR_A_FILE_TO_SHOW = 2.0
_IDLE_SECONDS = 60.0

_builders: dict[str, Builder] = {}
_release: list[threading.Timer] = []


@dataclass(frozen=True)
class WorkerEnv:
    """What a Ray worker must be told, since it inherits nothing from the driver."""

    run: str
    """A random token, so that no worker serves two runs."""
    version: str
    libraries: dict[str, str]
    host: str
    working_folder: str
    own_paths: list[str]
    """The results of `sys.path` that are the user's, and go before a node's."""
    installed_paths: list[str]
    marker: str | None
    """For an output on a disk, a file by which a node can tell that it has the same disk."""
    variables: dict[str, str] = field(repr=False)
    packed_config: bytes = field(repr=False)


def capture_env(config: WorkerConfig) -> WorkerEnv:
    """Describe the driver's environment, and leave the marker file in an output on a disk."""
    run, folder, marker = secrets.token_hex(16), config.folder, None
    if isinstance(folder, LocalFolder):
        marker = f"{folder.work}/{run}.part"  # Named as a temporary file, it goes as the run ends.
        folder.write(marker, b"")
    paths = [os.path.abspath(path) for path in sys.path]
    return WorkerEnv(
        run=run,
        version=sys.modules["shardprep"].__version__,
        libraries=config.recipe.libraries(),
        host=socket.gethostname(),
        working_folder=os.getcwd(),
        own_paths=[path for path in paths if not _is_installed(path)],
        installed_paths=list(filter(_is_installed, paths)),
        marker=marker,
        variables={k: v for k, v in os.environ.items() if k.startswith(("AWS_", "FSSPEC_"))},
        packed_config=pack_config(config),
    )


def _is_installed(path: str) -> bool:
    library = os.path.join(sys.base_prefix, sys.platlibdir, "python")
    return path.startswith(library) or path.endswith(("site-packages", "dist-packages"))


def variables_to_adopt(drivers: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
    """Return the driver's variables that this node lacks, and that can work on it."""
    refused = [names for names in _SETS if any(name.startswith(names) for name in own)]
    refused.append(("AWS_CONTAINER_",))  # They lead to an agent beside the driver.
    config = own.get("AWS_CONFIG_FILE") or drivers.get("AWS_CONFIG_FILE") or "~/.aws/config"
    keys = own.get("AWS_SHARED_CREDENTIALS_FILE") or drivers.get("AWS_SHARED_CREDENTIALS_FILE")
    if not any(map(_exists, (config, keys or "~/.aws/credentials"))):
        refused.append(("AWS_PROFILE", "AWS_DEFAULT_PROFILE"))
    return {
        name: value
        for name, value in drivers.items()
        if name not in own
        and not any(map(name.startswith, refused))
        and (not name.endswith(("_FILE", "_CA_BUNDLE")) or _exists(value))
    }


def _exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))


def pack_task(task: AnyTask) -> bytes:
    """Serialize a task compressed, as the driver holds two for each CPU of the cluster."""
    return zlib.compress(pickle.dumps(task), 1)


def unpack_task(packed: bytes) -> AnyTask:
    task: AnyTask = pickle.loads(zlib.decompress(packed))
    return task


def build(packed_env: bytes, run: str, packed_task: bytes) -> bytes:
    """Return a pickled report, or the pickled error that makes this node unfit for any shard."""
    while _release:
        _release.pop().cancel()
    if (builder := _builders.get(run)) is None:
        try:
            builder = _builders[run] = _set_up(pickle.loads(packed_env))
        except ShardprepError as error:
            return pickle.dumps(error)
    report = builder.build(unpack_task(packed_task), lambda inputs, rejected: None)
    if isinstance(report, Failed) and isinstance(report.error, StorageError):
        report = Failed(report.shard, _naming_the_node(report.error, pickle.loads(packed_env)))
    # A Ray that outlives the job keeps its idle workers, which should not keep their encoders.
    _release.append(timer := threading.Timer(_IDLE_SECONDS, _builders.clear))
    timer.daemon = True
    timer.start()
    return pickle.dumps(report)


def _node() -> str:
    return f"the Ray node {socket.gethostname()}"


def _naming_the_node(error: StorageError, env: WorkerEnv) -> StorageError:
    if socket.gethostname() == env.host:
        return error
    return StorageError(
        f"{error}\nThat was on {_node()}. Each node must reach the source and the output "
        "by the same paths as the driver."
    )


def _set_up(env: WorkerEnv) -> Builder:
    """Adopt the driver's environment, and refuse a node with other libraries or another disk."""
    with suppress(OSError):
        os.chdir(env.working_folder)
    os.environ.update(variables_to_adopt(env.variables, os.environ))
    try:
        config: WorkerConfig = pickle.loads(env.packed_config)
        libraries = config.recipe.libraries()
    except ShardprepError:
        raise
    except Exception as error:
        raise JobError(
            f"the recipe cannot be loaded on {_node()}: {type(error).__name__}: {error}\n"
            "Install what it imports on every node, or put that in a folder that they share."
        ) from error
    if changes := describe_library_changes(env.libraries, libraries):
        raise JobError(
            f"{_node()} has other libraries than the driver: {'; '.join(changes)}.\n"
            "They shape the samples, so install the same versions on every node."
        )
    if env.marker and not _is_visible(config.folder, env.marker):
        raise StorageError(
            f"{config.folder.label()} is on a disk that {_node()} does not share.\n"
            "Write to a bucket, or to a disk that every node mounts at the same path."
        )
    if env.marker or os.path.isdir(config.survey.scratch):
        return Builder(env.packed_config)
    # The driver's temporary folder is not here. The run ends by removing this one.
    scratch = os.path.join(tempfile.gettempdir(), f"shardprep-{env.run}")
    os.makedirs(scratch, mode=0o700, exist_ok=True)
    survey = dataclasses.replace(config.survey, scratch=scratch)
    return Builder(pack_config(dataclasses.replace(config, survey=survey)))


def _is_visible(folder: Folder, name: str) -> bool:
    deadline = time.monotonic() + _SECONDS_FOR_A_FILE_TO_SHOW
    while not folder.has(name):
        if time.monotonic() > deadline:
            return False
        for parent in reversed(Path(folder.address(name)).parents):
            with suppress(OSError):  # Opening a folder makes NFS drop what it remembers of it.
                os.close(os.open(parent, os.O_RDONLY))
        time.sleep(0.1)
    return True
