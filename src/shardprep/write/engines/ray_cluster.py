"""Reaching a Ray cluster, or starting one that talks to nothing beyond this machine."""

import os
import secrets
import socket
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from shardprep.errors import JobError, OptionError
from shardprep.write.engines.ray_worker import WorkerEnv

# What the child process tells the driver, beside its reports.
CONNECTING, CONNECTED, WANTED = "connecting", "connected", "a task is wanted"

_SECONDS_TO_ANSWER = 5.0
_CLIENT_PORT = 10001
_ON_A_NODE = "Check the address, and run this on one of the cluster's nodes."
# Ray's other messages, such as that for a missing token, give a cure of their own.
_CURES = {
    "Version mismatch": "Install the cluster's versions of Ray and Python here.",
    "Failed to connect": _ON_A_NODE,
}


class ClusterRequest(NamedTuple):
    """A job for the cluster at `address`, or else for a new one with `cpus`, kept in `folder`."""

    env: WorkerEnv
    address: str | None = None
    most: int | None = None
    """The most tasks to run at once."""
    cpus: int | None = None
    folder: str | None = None


def client_variables() -> dict[str, str]:
    """Return the environment's defaults for a process that has yet to import Ray."""
    return {
        "RAY_USAGE_STATS_ENABLED": "0",
        # This holds on Linux too. Without it Ray replaces a loopback address by the one that
        # leads to a public DNS server.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


def private_cluster_variables() -> dict[str, str]:
    """Return those defaults for a process that starts a cluster of its own, on loopback."""
    return client_variables() | {
        # Other users of this machine can reach its ports. Ray would keep a token in the home.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        # A run has workers of its own, so those that Ray starts ahead would never be used.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        "RAY_worker_niceness": "0",  # As the local engine's. Ray's 15 starves on a busy machine.
    }


def omit_dashboard() -> None:
    """Keep Ray from starting the process that serves its dashboard and its usage statistics.

    Ray starts it with both turned off, it asks three clouds' metadata services where it is, and no
    public option stops it. A Ray without this private hook starts the process, and the job runs.
    """
    with suppress(ImportError):
        from ray._private import services

        vars(services)["start_api_server"] = lambda *arguments, **options: ("", None)


def check_address(address: str) -> None:
    """Refuse an address at which nothing listens, which Ray would go on trying for minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port or (_CLIENT_PORT if parts.scheme else None)
    except ValueError:
        host = port = None
    if not host or not port or parts.scheme not in ("", "ray"):
        raise OptionError(
            f"{address!r} is not the address of a Ray cluster.\n"
            "Give --ray-address as HOST:PORT, where the port is usually 6379, or as auto."
        )
    try:
        socket.create_connection((host, port), _SECONDS_TO_ANSWER).close()
    except (OSError, UnicodeError) as error:
        raise JobError(
            f"no Ray cluster answers at {address}: {getattr(error, 'strerror', None) or error}.\n"
            "Check the address, or leave out --ray-address and RAY_ADDRESS to start a local one."
        ) from error


def connect(request: ClusterRequest) -> None:
    """Join the cluster, or start one. A failure raises a JobError that gives the fix."""
    import ray

    options: dict[str, Any] = {"log_to_driver": False}
    if not request.address:
        if os.environ["RAY_USAGE_STATS_ENABLED"] != "1":
            omit_dashboard()
        os.environ["RAY_TMPDIR"] = str(request.folder)
        options |= {"num_cpus": request.cpus, "include_dashboard": False}
        options |= {"num_gpus": 0, "resources": {"TPU": 0}}  # A TPU is looked up in metadata too.
    try:
        ray.init(request.address or "local", **options)
    except Exception as error:
        raise _explain(request.address, " ".join(str(error).split())) from error


def _explain(address: str | None, reason: str) -> JobError:
    if not address:
        return JobError(f"Ray did not start: {reason}\nUse --engine local on this machine.")
    cure = next((cure for sign, cure in _CURES.items() if sign in reason), "")
    return JobError(f"the Ray cluster at {address} cannot be joined: {reason}\n{cure}".strip())


def explain_silence(address: str) -> JobError:
    return JobError(
        f"the Ray cluster at {address} cannot be joined: that is not a head's port, or this "
        f"machine is not one of its nodes.\n{_ON_A_NODE}"
    )
