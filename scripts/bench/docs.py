"""`prep docs` and its loader, on letter pages at 200 dpi: colour scans, and clean renderings."""

import shutil
from argparse import Namespace
from collections import deque
from pathlib import Path

import numpy as np
import torch

import shardprep
from scripts.bench.baselines.docs import OnlineDocs
from scripts.bench.preparing import prep_trial
from scripts.bench.reading import loader_trial, pread_trial
from scripts.bench.results import Results, Row, Target
from scripts.bench.timing import Timing, Trial, run_command, time_trials
from scripts.commands import prep
from scripts.corpora.pages import DISTINCT, DPI, SIZE, Kind, write_pages

BATCH = 8
PAGES, QUICK_PAGES = 400, 16
# The baseline remembers nothing, so a few passes over the distinct pages cost what the rest do.
ONLINE_PAGES = 3 * DISTINCT
# One epoch from shards is too short to time well.
EPOCHS = 2

_CORPORA: dict[Kind, str] = {"scans": "JPEG scans", "clean": "clean PNG pages"}


def run(options: Namespace, scratch: Path) -> Results:
    count = max(BATCH, round(options.scale * (QUICK_PAGES if options.quick else PAGES)))
    distinct, online = min(count, DISTINCT), min(count, ONLINE_PAGES)
    rows: list[Row] = []
    rates: list[Timing] = []
    sizes = []
    # One corpus at a time, so that the shards of only one compete for the page cache.
    for kind, name in _CORPORA.items():
        folder = scratch / kind
        manifest, paths = write_pages(folder / "pages", count, kind)
        size = np.mean([path.stat().st_size for path in paths])
        sizes.append(f"{name} of {size / 1000:,.0f} kB ({size / np.prod(SIZE):.3f} bytes a pixel)")
        baseline = OnlineDocs(manifest)
        _check_same_batches(baseline, manifest, distinct, folder / "exact")
        trials = _trials(name, baseline, manifest, count, online, folder)
        timings = time_trials(trials, options.repeats)
        rows += [*_speeds(name, timings), *_sizes(name, manifest, distinct, folder / "zstd")]
        rates += timings.values()
        shutil.rmtree(folder)
    corpus = (
        f"Two corpora of {count:,} files, each copies of {distinct} synthetic pages full of text,"
        f" {SIZE[0]}x{SIZE[1]} RGB at {DPI} dpi, with a short prompt: {' and '.join(sizes)}. The"
        f" scans have tinted paper and sensor noise. Batches of {BATCH}, warm page cache; the"
        f" baseline reads {online} pages, and the compressed size is that of the distinct ones."
    )
    return Results(corpus, "page", rows, rates)


def _job(manifest: Path) -> list[object]:
    # A rejected page would be counted as prepared.
    return ["docs", manifest, "--on-error", "fail", "--workers", 1]


def _check_same_batches(baseline: OnlineDocs, manifest: Path, count: int, dataset: Path) -> None:
    """A ratio means something only if both sides do the same work."""
    run_command(prep(*_job(manifest), "--resize", "exact", "--limit", count, "-o", dataset))
    loader = shardprep.loader(dataset, batch_size=BATCH, shuffle=False)
    for expected, batch in zip(baseline.batches(count, BATCH), loader, strict=True):
        torch.testing.assert_close(batch, expected, rtol=0, atol=0)


def _trials(
    name: str, baseline: OnlineDocs, manifest: Path, count: int, online: int, folder: Path
) -> dict[str, Trial]:
    job, dataset = _job(manifest), folder / "dataset"
    run_command(prep(*job, "-o", dataset))

    def reading(label: str, normalize: bool) -> Trial:
        return loader_trial(label, dataset, EPOCHS, batch_size=BATCH, normalize=normalize)

    return {
        "online": Trial(
            f"Online baseline, {name}", lambda: deque(baseline.batches(online, BATCH), 0), online
        ),
        "prepare": prep_trial(f"Preparing, {name}", job, folder / "out", count),
        "float32": reading(f"Reading float32, {name}", normalize=True),
        "uint8": reading(f"Reading uint8, {name}", normalize=False),
        "pread": pread_trial(
            f"Plain preads (ceiling), {name}", dataset, ".pixel_values.npy", EPOCHS, BATCH
        ),
    }


def _speeds(name: str, timings: dict[str, Timing]) -> list[Row]:
    def row(work: str, trial: str, target: Target | None = None) -> Row:
        ratio = timings["online"].cpu / timings[trial].cpu
        return Row(f"{work} against online, {name}", ratio, target)

    return [
        row("Preparing", "prepare", Target("at least", 2)),
        row("Reading float32", "float32", Target("at least", 30)),
        row("Reading uint8", "uint8"),
        row("Plain preads", "pread"),
    ]


def _sizes(name: str, manifest: Path, count: int, dataset: Path) -> list[Row]:
    """Whole shards, with their text and tar headers, against the bare tiles."""
    run_command(prep(*_job(manifest), "--compress", "zstd", "--limit", count, "-o", dataset))
    loader = shardprep.loader(dataset, batch_size=1, normalize=False)
    raw = sum(batch["pixel_values"].numel() for batch in loader)
    stored = shardprep.info(dataset)["bytes"]
    return [
        Row(f"Compressed size over raw uint8, {name}", stored / raw, Target("under", 1 / 3)),
        Row(f"Compressed shards, per page, {name}", stored / count / 1000, unit=" kB"),
    ]
