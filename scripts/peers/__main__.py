"""Measure shardprep beside its peers, on the same samples."""

import argparse
import json
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path

from scripts.bench.machine import describe_machine, require_kernels
from scripts.bench.options import parse_with_shared_options
from scripts.bench.timing import run_command
from scripts.peers.report import as_markdown

RECIPES = ("naflex", "docs", "patches", "speech", "triples")
STAGES = ("reading", "preparing", "training")
PEERS = ("webdataset", "litdata", "mosaicml-streaming", "lhotse")
REPEATS, QUICK_REPEATS = 3, 1
QUICK_SHARE = 0.05


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m scripts.peers", description=__doc__)
    add = parser.add_argument
    add("--only", choices=STAGES, action="append", help="one stage; it can be given twice")
    return parse_with_shared_options(parser, "recipe", RECIPES, REPEATS, QUICK_REPEATS)


def measure(recipe: str, options: argparse.Namespace, folder: Path, results: dict) -> None:
    # These take seconds to import, which --help should not wait for.
    from scripts.peers import page_cache, preparing, reading, training
    from scripts.peers.processes import CORE_COUNTS, pin
    from scripts.peers.workloads import WORKLOADS

    kind, share = WORKLOADS[recipe], options.scale * (QUICK_SHARE if options.quick else 1)
    workload = kind(folder, max(kind.fewest_inputs, round(share * kind.default_inputs)))
    print(f"Writing the corpus for {recipe}", file=sys.stderr)
    results["corpora"][recipe] = workload.write_corpus()
    page_cache.flush(folder)
    pin(max(CORE_COUNTS))
    inputs, start = round(workload.read_share * workload.inputs), time.perf_counter()
    run_command(workload.command(workload.dataset, inputs, "--workers", max(CORE_COUNTS)))
    seconds = time.perf_counter() - start
    stages, repeats = options.only or STAGES, options.repeats
    if "reading" in stages:
        results["reading"] |= reading.measure(workload, repeats)
    if "preparing" in stages:
        results["preparing"] |= preparing.measure(workload, repeats)
    if "training" in stages:
        steps = training.QUICK_STEPS if options.quick else training.STEPS
        results["training"] |= training.measure(workload, repeats, steps, seconds)


def main() -> None:
    options = parse_options()
    require_kernels()
    machine = describe_machine() | {name: metadata.version(name) for name in PEERS}
    results = {"machine": machine, "corpora": {}} | {stage: {} for stage in STAGES}
    for recipe in options.names or RECIPES:
        with tempfile.TemporaryDirectory(prefix="shardprep-peers-") as scratch:
            measure(recipe, options, Path(scratch), results)
        if options.json:
            options.json.write_text(json.dumps(results, indent=2) + "\n")
    print(as_markdown(results))
    if options.quick:
        print("\nThis was a quick run: start-up dominates, so its figures are not the real ones.")


if __name__ == "__main__":
    main()
