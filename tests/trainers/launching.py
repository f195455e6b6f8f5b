"""Runs the scripts in `jobs` as processes that talk over the loopback interface."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

JOBS = Path(__file__).with_name("jobs")
TIME_LIMIT = 240


def torchrun(ranks):
    return ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--rdzv-backend=static"]


def run(launcher, script, datasets, folder, ranks, killed=False):
    """What each rank wrote to RANK.json. With `killed`, SIGKILL ends them once all have."""
    folder.mkdir(exist_ok=True)
    reports = [folder / f"{rank}.json" for rank in range(ranks)]
    port = _free_port()
    if launcher:
        launcher = [*launcher, "--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = {
        **os.environ,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
    }
    command = [sys.executable, *launcher, JOBS / script, datasets, folder]
    with open(folder / "log", "w") as log:
        job = subprocess.Popen(command, env=environment, cwd=folder, stdout=log, stderr=log)
    deadline = time.monotonic() + TIME_LIMIT
    try:
        while job.poll() is None and time.monotonic() < deadline:
            if killed and all(map(Path.exists, reports)):
                break
            time.sleep(0.05)
        status = job.poll()
    finally:
        _kill(job)
    ended_well = status == (None if killed else 0) and all(map(Path.exists, reports))
    assert ended_well, f"status {status}\n{(folder / 'log').read_text()[-6000:]}"
    return [json.loads(report.read_text()) for report in reports]


def _kill(job):
    if job.poll() is None:
        # torchrun gives each rank a session of its own, so there is no one group to signal.
        for process in [*psutil.Process(job.pid).children(recursive=True), job]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
    job.wait()


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
