"""A job of six notes in three shards, run in this process or as a command."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import shardprep
from shardprep.read.catalog import Catalog
from shardprep.storage import open_folder
from tests.write.notes import WEIGHT, Notes

NAMES = [f"{number}.txt" for number in range(6)]
MORE = ["00.txt", "6.txt", "7.txt", "8.txt"]
SHARD_SIZE = 2 * WEIGHT
PATIENCE = 120


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def is_running(pid):
    """An orphan that has exited stays a zombie in a container whose first process reaps none."""
    try:
        os.kill(pid, 0)
        with suppress(FileNotFoundError):
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except ProcessLookupError:
        return False
    return True


def stamps(folder):
    """What changes when anything in a folder is written, even with the same bytes.

    The folder's own time is left out, as every job's lock file comes and goes.
    """
    found = {path: path.stat() for path in folder.rglob("*")}
    return {path: (status.st_ino, status.st_mtime_ns) for path, status in found.items()}


def _heed_signals():
    """A shell's background jobs inherit an ignored SIGINT, and those of nohup an ignored SIGHUP."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


class Job:
    def __init__(self, folder):
        self.source, self.out, self.control = folder / "source", folder / "out", folder / "control"
        self._processes = []
        self.source.mkdir()
        self.control.mkdir()
        (self.control / "log").touch()
        for name in NAMES:
            # The last shard is by far the largest, so that a limit on file size stops it alone.
            (self.source / name).write_text(f"note {name}\n" * (5000 if name == "5.txt" else 1))

    def run(self, copies=1, library="1.0", **settings):
        (self.control / "log").write_text("")
        recipe = Notes(control=str(self.control), copies=copies, library=library)
        settings = {"workers": 1, "shard_size": SHARD_SIZE, **settings}
        return shardprep.prepare(recipe, self.source, self.out, **settings)

    def start(self, *options, workers=1, **popen):
        (self.control / "log").write_text("")
        arguments = [self.source, "-o", self.out, "--control", self.control, *options]
        arguments += ["--workers", workers, "--shard-size", SHARD_SIZE]
        process = subprocess.Popen(
            [sys.executable, "-m", "tests.write.notes_command", "notes", *map(str, arguments)],
            cwd=Path(__file__).parents[2],
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            **{"preexec_fn": _heed_signals, **popen},
        )
        self._processes.append(process)
        return process

    def stop(self):
        for process in self._processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            process.stderr.close()

    def order(self, order, *names):
        for name in names:
            (self.control / f"{name}.{order}").touch()

    def release(self):
        for path in self.control.glob("*.txt.*"):
            path.unlink()

    def spoil(self, *names):
        for name in names:
            (self.source / name).write_text("bad")

    def encoded(self):
        """The inputs that the latest run took up."""
        return sorted(name for name, _ in self._log())

    def worker_at(self, name):
        return int(wait_until(lambda: dict(self._log()).get(name)))

    def _log(self):
        return [line.split() for line in (self.control / "log").read_text().split("\n")[:-1]]


def ending(process, status):
    message = process.communicate(timeout=PATIENCE)[1]
    assert "Traceback" not in message
    assert process.returncode == status, message
    return message


def ids_in(out):
    table = Catalog(open_folder(out)).table
    indexes = map(table.index, table.with_samples())
    return [index.id_of(n) for index in indexes for n in range(index.totals.samples)]


def grow(job, *names):
    for name in names or MORE:
        (job.source / name).write_text(f"note {name}")


def contents_at(url):
    folder = open_folder(url)
    names = [
        f"{inside}{name}" for inside in ("", "index/", ".work/") for name in folder.sizes(inside)
    ]
    return {name: folder.read(name) for name in names if name != "index/plan.idx"}
