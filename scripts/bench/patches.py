"""`prep patches` and its loader, on 32-pixel patches of 512x512 and 1080p PNG frames."""

import hashlib
import shutil
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import torch
from PIL import Image

import shardprep
from scripts.bench.baselines.patches import (
    JITTER,
    PATCH,
    Stacks,
    cut_and_filter,
    load_frames,
    online_batches,
)
from scripts.bench.memory import peak_memory
from scripts.bench.preparing import prep_trial
from scripts.bench.reading import loader_trial
from scripts.bench.results import Results, Row, Target
from scripts.bench.timing import Timing, Trial, run_command, time_trials
from scripts.commands import prep
from scripts.corpora.frames import DISTINCT, FOLDERS, repeat_frames, write_frames
from shardprep.recipes.patches.grid import cell_starts

BATCH = 256
QUICK_SHARE = 0.05
MEMORY_FRAMES = (20, 200)
# One epoch from shards is too short to time well.
EPOCHS = 2


class Case(NamedTuple):
    name: str
    size: tuple[int, int]
    frames: int
    online_frames: int
    """Fewer, as the baseline holds them all as floats, and again as patches."""

    def scaled(self, share: float) -> "Case":
        # Whole rounds of the distinct frames, so that both sides see the same mix.
        frames = DISTINCT * max(1, round(share * self.frames / DISTINCT))
        return self._replace(frames=frames, online_frames=min(frames, self.online_frames))


CASES = (Case("512x512", (512, 512), 384, 48), Case("1080p", (1920, 1080), 48, 8))


def run(options: Namespace, scratch: Path) -> Results:
    share = options.scale * (QUICK_SHARE if options.quick else 1)
    rows: list[Row] = []
    rates: list[Timing] = []
    corpora = []
    # One corpus at a time, so that the shards of only one compete for the page cache.
    for case in (each.scaled(share) for each in CASES):
        folder = scratch / case.name
        originals = folder / "originals"
        write_frames(originals, DISTINCT, case.size)
        _check_same_patches(originals, folder / "plain")
        timings = time_trials(_trials(case, originals, folder / "timed"), options.repeats)
        corpora.append(_describe(case, originals, folder / "timed" / "fixed"))
        shutil.rmtree(folder / "timed")
        rows += [*_speeds(case.name, timings), *_memory(case.name, originals, share, folder)]
        rates += timings.values()
        shutil.rmtree(folder)
    corpus = (
        f"Copies of {DISTINCT} synthetic frames of each size, as PNG files in {', '.join(FOLDERS)}."
        f" {' '.join(corpora)} Batches of {BATCH}, warm page cache. An item is a frame in"
        " preparing, and a delivered patch in reading."
    )
    return Results(corpus, "item", rows, rates)


def _job(source: Path) -> list[object]:
    # A rejected frame would be counted as prepared.
    return ["patches", source, "--on-error", "fail", "--workers", 1]


def _check_same_patches(source: Path, dataset: Path) -> None:
    """A ratio means something only if both sides do the same work."""
    run_command(prep(*_job(source), "--jitter", 0, "-o", dataset))
    expected = _digests([cut_and_filter(load_frames(source), jitter=0)])
    if _digests(shardprep.loader(dataset, batch_size=BATCH)) != expected:
        raise SystemExit(f"error: the baseline and prep cut different patches from {source}.")


def _digests(batches: Iterable[Stacks]) -> Counter[bytes]:
    """One for each patch with its partners, as the two sides deliver in different orders."""
    joined = (torch.cat([batch[folder] for folder in FOLDERS], 1).numpy() for batch in batches)
    return Counter(hashlib.sha256(patch).digest() for patches in joined for patch in patches)


def _trials(case: Case, originals: Path, folder: Path) -> dict[str, Trial]:
    name, online = case.name, case.online_frames
    job = _job(repeat_frames(originals, folder / "frames", case.frames))
    subset = repeat_frames(originals, folder / "subset", online)
    fixed, live = folder / "fixed", folder / "live"
    run_command(prep(*job, "-o", fixed))
    run_command(prep(*job, "--live-jitter", "-o", live))
    return {
        "load": Trial(
            f"Loading and cutting online, {name}",
            lambda: cut_and_filter(load_frames(subset)),
            online,
        ),
        "decode": Trial(f"Decoding alone, {name}", lambda: _decode(subset), online),
        "prepare": prep_trial(f"Preparing, {name}", job, folder / "out", case.frames),
        "epoch": _epoch_trial(f"Online epoch, {name}", load_frames(subset)),
        "fixed": loader_trial(f"Reading float32, {name}", fixed, EPOCHS, batch_size=BATCH),
        "live": loader_trial(f"Reading with live jitter, {name}", live, EPOCHS, batch_size=BATCH),
    }


def _decode(root: Path) -> None:
    for path in root.glob("*/*.png"):
        with Image.open(path) as image:
            image.load()


def _epoch_trial(label: str, frames: Stacks) -> Trial:
    def epoch() -> int:
        # The jitter decides how many patches pass, so every round draws the same.
        torch.manual_seed(0)
        return sum(len(batch["input"]) for batch in online_batches(frames, BATCH))

    # Like the loader, it has an untimed epoch first.
    return Trial(label, epoch, epoch(), reset=epoch)


def _speeds(name: str, timings: dict[str, Timing]) -> list[Row]:
    def row(label: str, over: str, under: str, target: Target | None = None) -> Row:
        return Row(f"{label}, {name}", timings[over].cpu / timings[under].cpu, target)

    return [
        row("Preparing against online", "load", "prepare", Target("at least", 2)),
        row("Preparing time over decoding time", "prepare", "decode", Target("at most", 1.5)),
        row("Reading float32 against online", "epoch", "fixed", Target("at least", 10)),
        row("Reading with live jitter against online", "epoch", "live"),
    ]


def _memory(name: str, originals: Path, share: float, folder: Path) -> list[Row]:
    few, many = (max(1, round(share * count)) for count in MEMORY_FRAMES)

    def peak(count: int) -> float:
        source = repeat_frames(originals, folder / "memory" / "frames", count)
        size = peak_memory(prep(*_job(source), "-o", folder / "memory" / "out"))
        shutil.rmtree(folder / "memory")
        return size

    small, large = peak(few), peak(many)
    growth = f"Peak memory at {many:,} frames over {few:,}, {name}"
    return [
        Row(growth, large / small, Target("at most", 1.3)),
        Row(f"Peak memory at {many:,} frames, {name}", large / 1e6, unit=" MB"),
    ]


def _describe(case: Case, originals: Path, dataset: Path) -> str:
    width, height = case.size
    sizes = (fmean(path.stat().st_size for path in (originals / f).iterdir()) for f in FOLDERS)
    densities = ", ".join(f"{size / (width * height):.2f}" for size in sizes)
    columns, rows = (len(cell_starts(length, PATCH, JITTER)) for length in case.size)
    kept = shardprep.info(dataset)["samples"] / (case.frames * rows * columns)
    return (
        f"{case.name}: {case.frames:,} frames ({case.online_frames} for the baselines) of"
        f" {densities} bytes a pixel, whose masks keep {kept:.0%} of the patches."
    )
