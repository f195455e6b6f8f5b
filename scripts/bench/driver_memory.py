"""Whether the driver needs more memory for ten times the inputs, and how fast it plans them."""

import json
import os
import shutil
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

from PIL import Image

from scripts.bench.results import Row, Target

INPUTS, QUICK_INPUTS = 1_000_000, 20_000
GROWTH = 10
_LINKS_TO_A_FILE = 1000
_INPUTS_BUILT = 20_000
_JOB = Path(__file__).with_name("watched_job.py")


def memory_rows(options: Namespace, scratch: Path) -> tuple[list[Row], str]:
    """Every input is scanned and planned. Unless `--large`, only one part of them is then built."""
    large = max(GROWTH, round(options.scale * (QUICK_INPUTS if options.quick else INPUTS)))
    sizes = large // GROWTH, large
    parts = 1 if options.large else max(1, large // _INPUTS_BUILT)
    part = f"0/{parts}" if parts > 1 else None
    images, manifest, out = scratch / "images", scratch / "rows.jsonl", scratch / "out"
    cases = {"manifest": (manifest, "ray"), "folder": (images, "local")}
    runs: dict[str, list[dict[str, float]]] = {case: [] for case in cases}
    for start, size in zip((0, sizes[0]), sizes, strict=True):
        print(f"Watching the driver's memory, {size:,} inputs", file=sys.stderr)
        _add_images(images, manifest, range(start, size))
        for case, (source, engine) in cases.items():
            runs[case].append(_watch(source, out, engine, part))
            shutil.rmtree(out)
    label, target = f"Driver's peak at {GROWTH}x the inputs", Target("at most", 2)
    peaks = {case: [run["own"] for run in pair] for case, pair in runs.items()}
    peaks["manifest, with Ray's connection"] = [run["both"] for run in runs["manifest"]]
    rows = [Row(f"{label}: {case}", many / few, target) for case, (few, many) in peaks.items()]
    rows += [
        Row(f"Driver's peak at {size:,} inputs: {case}", peak / 1e6, unit=" MB")
        for case, pair in peaks.items()
        for size, peak in zip(sizes, pair, strict=True)
    ]
    rows += [
        Row(f"Scanning and planning: {case}", large / runs[case][1]["planning"], unit=" inputs/s")
        for case in cases
    ]
    built = f"all are planned, and one part of {parts} is built" if part else "all are built"
    return rows, f"Memory: {sizes[1]:,} tiny PNGs against {sizes[0]:,}; {built}."


def _add_images(images: Path, manifest: Path, numbers: range) -> None:
    """All in one folder, which is the hardest case. Most are hard links, and take little room."""
    images.mkdir(parents=True, exist_ok=True)
    original = None
    with open(manifest, "a") as rows:
        for number in numbers:
            name = f"{number:09d}.png"
            path = f"{images}/{name}"
            if original and number % _LINKS_TO_A_FILE:
                os.link(original, path)
            else:
                Image.new("RGB", (4, 4), number).save(original := path)
            row = {"image_path": f"{images.name}/{name}", "caption": f"picture number {number}"}
            print(json.dumps(row), file=rows)


def _watch(source: Path, out: Path, engine: str, part: str | None) -> dict[str, float]:
    # With -P, the modules beside the script cannot shadow a library's.
    command = [sys.executable, "-P", str(_JOB), str(source), str(out), engine, part or ""]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"error: {' '.join(command)} failed:\n{result.stderr}")
    return json.loads(result.stdout)
