"""A real Ray cluster on the loopback interface, whose nodes can be killed.

`ray start` would also start the dashboard's process, which probes cloud metadata services.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from shardprep.write.engines.ray_cluster import omit_dashboard, private_cluster_variables

# A dead node is noticed in seconds, not half a minute.
_WATCHFUL = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 300,
    "health_check_failure_threshold": 4,
}


class Node:
    def __init__(self, folder: Path, cpus: int, head: str, variables: Mapping[str, str]) -> None:
        self.temporary = Path(tempfile.mkdtemp(dir=folder))
        """Its TMPDIR and its working folder."""
        inherited = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
        with open(log := self.temporary.with_suffix(".log"), "wb") as errors:
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__, folder, str(cpus), head],
                cwd=self.temporary,
                env={**inherited, "TMPDIR": str(self.temporary), **variables},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,
                text=True,
            )
        self._log = log

    def wait(self) -> str:
        """The cluster's address, once this node is part of it."""
        if not (address := self._process.stdout.readline().strip()):
            raise RuntimeError(f"a Ray node did not start:\n{self._log.read_text()}")
        return address

    def pids(self) -> list[int]:
        with suppress(psutil.NoSuchProcess):
            own = psutil.Process(self._process.pid)
            return [process.pid for process in (own, *own.children(recursive=True))]
        return []

    def kill(self) -> None:
        """As a power cut would: no process gets to say goodbye."""
        for pid in self.pids() if self._process.returncode is None else ():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self._process.communicate()


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.address = ""
        self.nodes: list[Node] = []
        self.variables = private_cluster_variables() | {"AWS_EC2_METADATA_DISABLED": "true"}
        """What a driver needs in its environment before it imports Ray."""

    def add_node(self, cpus: int, **variables: str) -> Node:
        """The first is the head. A node has none of this process's variables or import paths."""
        self.nodes.append(node := Node(self.folder, cpus, self.address, self.variables | variables))
        self.address = node.wait()
        return node


@contextmanager
def ray_cluster(head_cpus: int, **variables: str) -> Iterator[Cluster]:
    # Not in TMPDIR, as the paths of Ray's sockets must be short.
    cluster = Cluster(Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp")))
    try:
        cluster.add_node(head_cpus, **variables)
        yield cluster
    finally:
        for node in reversed(cluster.nodes):
            node.kill()
        shutil.rmtree(cluster.folder, ignore_errors=True)


def _serve(folder: str, cpus: str, head: str) -> None:
    from ray._private.node import Node as RayNode
    from ray._private.parameter import RayParams

    omit_dashboard()
    parameters = RayParams(
        node_ip_address="127.0.0.1",
        gcs_address=head or None,
        num_cpus=int(cpus),
        num_gpus=0,
        resources={"TPU": 0},
        object_store_memory=200 * 2**20,
        min_worker_port=0,
        max_worker_port=0,
        include_dashboard=False,
        include_log_monitor=False,
        temp_dir=folder,
        _system_config=None if head else _WATCHFUL,
    )
    print(RayNode(parameters, head=not head).gcs_address, flush=True)
    sys.stdin.read()  # It ends with the parent.


if __name__ == "__main__":
    _serve(*sys.argv[1:])
