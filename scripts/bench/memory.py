"""Peak memory of a command and its children.

`ru_maxrss` will not do: it is that of one process, and a child starts with its parent's figure.
"""

import math
import re
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

_PROC = Path("/proc")
_POLL_SECONDS = 0.01
_HIGH_WATER = re.compile(r"^VmHWM:\s+(\d+) kB", re.MULTILINE)


def peak_memory(command: Sequence[str]) -> float:
    """Bytes: the largest sum of the peak RSS of processes alive together. NaN without /proc.

    Watching costs CPU time, so this is a run of its own and is never timed.
    """
    if not any(_PROC.glob("self/task/*/children")):
        return math.nan
    peak = 0
    earlier: set[int] = set()
    with tempfile.TemporaryFile() as log:
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process:
            while process.poll() is None:
                family = _family(process.pid)
                # A newborn child shows its parent's memory until it execs, so it waits a turn.
                peak = max(peak, sum(map(_high_water, family & earlier)))
                earlier = family
                time.sleep(_POLL_SECONDS)
        if process.returncode:
            log.seek(0)
            output = log.read().decode(errors="replace")
            raise SystemExit(f"error: {' '.join(command)} failed:\n{output}")
    return peak or math.nan


def _family(pid: int) -> set[int]:
    family = {pid}
    with suppress(OSError):  # It may end at any moment.
        for listing in _PROC.glob(f"{pid}/task/*/children"):
            for child in listing.read_text().split():
                family |= _family(int(child))
    return family


def _high_water(pid: int) -> int:
    with suppress(OSError):
        if match := _HIGH_WATER.search((_PROC / f"{pid}/status").read_text()):
            return int(match[1]) * 1024
    return 0
