"""One job of tiny images, which prints its driver's peak memory and the seconds that it planned."""

import json
import math
import re
import sys
import time
from pathlib import Path

import psutil

import shardprep
from shardprep.interface import Survey

# As many as a shard of 256 MB has of real photos.
INPUTS_IN_A_SHARD = 1300


def high_water(pid: int | str) -> float:
    """Bytes, or NaN without /proc. `ru_maxrss` would start at the parent's figure."""
    status = Path(f"/proc/{pid}/status")
    found = status.exists() and re.search(r"VmHWM:\s+(\d+) kB", status.read_text())
    return int(found[1]) * 1024 if found else math.nan


class Watch(shardprep.Progress):
    """On Ray the driver is two processes, as a child holds the connection."""

    def __init__(self, engine: str) -> None:
        self.engine = engine
        self.began = time.perf_counter()
        self.planning = math.nan
        self.child_peak = 0.0

    def started(self, inputs: int, done: int) -> None:
        self.planning = time.perf_counter() - self.began

    def advanced(self, done: int, rejected: int) -> None:
        if self.engine == "ray":
            (child,) = psutil.Process().children()
            self.child_peak = high_water(child.pid)


if __name__ == "__main__":
    source, out, engine, part = sys.argv[1:]
    recipe, watch = shardprep.Naflex(patch_size=4, max_patches=1), Watch(engine)
    weight = next(recipe.scan(source, Survey())).weight
    settings = {"engine": engine, "part": part or None, "shard_size": INPUTS_IN_A_SHARD * weight}
    shardprep.prepare(recipe, source, out, on_error="fail", progress=watch, **settings)
    own = high_water("self")
    print(json.dumps({"own": own, "both": own + watch.child_peak, "planning": watch.planning}))
