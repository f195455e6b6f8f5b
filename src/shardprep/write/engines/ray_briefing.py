"""What a Ray worker is told, since it inherits nothing from the driver."""

import os
import pickle
import secrets
import socket
import sys
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from shardprep.storage import LocalFolder
from shardprep.write.engines.tasks import Task, pack_assignment
from shardprep.write.shard import Assignment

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


@dataclass(frozen=True)
class Briefing:
    run: str
    """Random, so that no worker serves two runs."""
    version: str
    libraries: dict[str, str]
    host: str
    working_folder: str
    own_paths: list[str]
    """The entries of `sys.path` that are the user's, and go before a node's."""
    installed_paths: list[str]
    marker: str | None
    """For an output on a disk, a file by which a node can tell that it has the same disk."""
    variables: dict[str, str] = field(repr=False)
    packed_assignment: bytes = field(repr=False)


def brief(assignment: Assignment) -> Briefing:
    run, folder, marker = secrets.token_hex(16), assignment.folder, None
    if isinstance(folder, LocalFolder):
        marker = f"{folder.work}/{run}.part"  # Named as a temporary file, it goes as the run ends.
        folder.write(marker, b"")
    paths = [os.path.abspath(path) for path in sys.path]
    return Briefing(
        run=run,
        version=sys.modules["shardprep"].__version__,
        libraries=assignment.recipe.libraries(),
        host=socket.gethostname(),
        working_folder=os.getcwd(),
        own_paths=[path for path in paths if not _is_installed(path)],
        installed_paths=list(filter(_is_installed, paths)),
        marker=marker,
        variables={k: v for k, v in os.environ.items() if k.startswith(("AWS_", "FSSPEC_"))},
        packed_assignment=pack_assignment(assignment),
    )


def _is_installed(path: str) -> bool:
    library = os.path.join(sys.base_prefix, sys.platlibdir, "python")
    return path.startswith(library) or path.endswith(("site-packages", "dist-packages"))


def variables_to_adopt(drivers: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
    """Those of the driver's that this node lacks, and that can work on it."""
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


def pack_task(task: Task) -> bytes:
    """Compressed, as the driver holds two for each CPU of the cluster."""
    return zlib.compress(pickle.dumps(task), 1)


def unpack_task(packed: bytes) -> Task:
    task: Task = pickle.loads(zlib.decompress(packed))
    return task
