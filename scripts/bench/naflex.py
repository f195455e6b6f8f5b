"""`prep naflex` and its loader, on photos at 256 patches."""

import math
import random
import sys
from argparse import Namespace
from collections import deque
from pathlib import Path

import shardprep
from scripts.bench.baselines.naflex import online_batches
from scripts.bench.jpegs import decoding_trial, gather_photos
from scripts.bench.machine import usable_cores
from scripts.bench.memory import peak_memory
from scripts.bench.preparing import prep_trial
from scripts.bench.reading import loader_trial, pread_trial
from scripts.bench.results import Results, Row, Target
from scripts.bench.timing import Timing, Trial, run_command, time_trials
from scripts.commands import prep

BATCH = 64
PHOTOS, QUICK_PHOTOS = 3000, 192
# One epoch from shards is too short to time well.
EPOCHS = 5


def run(options: Namespace, scratch: Path) -> Results:
    count = max(1, round(options.scale * (QUICK_PHOTOS if options.quick else PHOTOS)))
    source, dataset = scratch / "photos", scratch / "dataset"
    paths, corpus = gather_photos(options.photos, count, source)
    # A rejected photo would be counted as prepared.
    job = ["naflex", source, "--on-error", "fail", "--workers"]
    run_command(prep(*job, 1, "-o", dataset))
    memory = peak_memory(prep(*job, 1, "-o", scratch / "out"))

    shuffled = random.Random(0).sample(paths, count)
    trials = {
        "online": Trial(
            "Online baseline", lambda: deque(online_batches(shuffled, BATCH), 0), count
        ),
        "decode": decoding_trial(paths),
        "one": prep_trial("Preparing, one worker", [*job, 1], scratch / "out", count),
        "two": prep_trial("Preparing, two workers", [*job, 2], scratch / "out", count),
        "float32": loader_trial("Reading float32", dataset, EPOCHS, batch_size=BATCH),
        "uint8": loader_trial("Reading uint8", dataset, EPOCHS, batch_size=BATCH, normalize=False),
        "pread": pread_trial("Plain preads (ceiling)", dataset, ".patches.npy", EPOCHS, BATCH),
    }
    timings = time_trials(trials | _start_up_trials(), options.repeats)
    rows = [
        *_targets(timings),
        Row("Plain preads against online", timings["online"].cpu / timings["pread"].cpu),
        Row("`prep --help`, wall time", 1000 * timings["help"].wall, unit=" ms"),
        Row("`import torch`, wall time", 1000 * timings["torch"].wall, unit=" ms"),
        Row("Shards, per photo", shardprep.info(dataset)["bytes"] / count / 1000, unit=" kB"),
        Row("Peak memory of preparing, one worker", memory / 1e6, unit=" MB"),
    ]
    rates = [timings[name] for name in trials]
    return Results(f"{corpus}. Batches of {BATCH}, warm page cache.", "photo", rows, rates)


def _start_up_trials() -> dict[str, Trial]:
    commands = {"help": prep("--help"), "torch": [sys.executable, "-c", "import torch"]}
    return {
        name: Trial(name, lambda command=command: run_command(command))
        for name, command in commands.items()
    }


def _targets(timings: dict[str, Timing]) -> list[Row]:
    cpu = {name: timing.cpu for name, timing in timings.items()}
    wall = {name: timing.wall for name, timing in timings.items()}
    online = cpu["online"]
    scaling = wall["one"] / wall["two"] if usable_cores() > 1 else math.nan
    help_share = wall["help"] / wall["torch"]
    return [
        Row("Preparing against online", online / cpu["one"], Target("at least", 2.3)),
        Row(
            "Preparing time over decoding time", cpu["one"] / cpu["decode"], Target("at most", 1.5)
        ),
        Row("Reading float32 against online", online / cpu["float32"], Target("at least", 50)),
        Row("Reading uint8 against online", online / cpu["uint8"], Target("at least", 130)),
        Row("Two workers against one, wall time", scaling, Target("at least", 1.7)),
        Row("`prep --help` over `import torch`, wall time", help_share, Target("under", 0.25)),
    ]
