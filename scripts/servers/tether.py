"""Runs a server that ends with its parent, even if the parent is killed."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager


@contextmanager
def tethered(command, **options):
    """Run `command` as `subprocess.Popen` would, for as long as the block lasts."""
    watcher = [sys.executable, "-I", "-S", __file__, str(os.getpid()), *command]
    with subprocess.Popen(watcher, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def _watch(parent, command):
    signals = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, frame: signals.append(number))
    with subprocess.Popen(command) as server:
        # A pipe would not tell of the parent's end, since its forked children hold that open.
        while not signals and os.getppid() == parent and server.poll() is None:
            time.sleep(0.05)
        server.kill()


if __name__ == "__main__":
    _watch(int(sys.argv[1]), sys.argv[2:])
