"""Measure recipes beside their online baselines. Rates are per core: they count all CPU time."""

import argparse
import importlib
import json
import math
import tempfile
from pathlib import Path

from scripts.bench.machine import describe_machine
from scripts.bench.report import as_json, as_markdown
from scripts.bench.results import Results

# Each names a module here with `run(options, scratch) -> Results`.
RECIPES = ("naflex", "docs", "speech", "triples", "patches", "compression")
RECIPES += ("buckets", "scale", "shuffle", "clusters")
REPEATS, QUICK_REPEATS = 5, 2


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m scripts.bench", description=__doc__)
    add = parser.add_argument
    add("recipes", nargs="*", metavar="RECIPE", help=f"of {', '.join(RECIPES)}; by default all")
    add("--quick", action="store_true", help="a trial run, so small that start-up dominates")
    add("--large", action="store_true", help="also the rows that need 12 GB in TMPDIR, and minutes")
    add("--repeats", type=int, metavar="N", help=f"default {REPEATS}; {QUICK_REPEATS} if quick")
    add("--scale", type=float, default=1.0, metavar="X", help="multiply the size of each corpus")
    add("--photos", type=Path, metavar="DIR", help="your own JPEGs, which are copied to TMPDIR")
    add("--json", type=Path, metavar="FILE", help="also write every measurement here")
    options = parser.parse_args()
    if options.repeats is None:
        options.repeats = QUICK_REPEATS if options.quick else REPEATS
    if unknown := set(options.recipes) - set(RECIPES):
        parser.error(f"there is no benchmark {min(unknown)!r}; choose from {', '.join(RECIPES)}.")
    if options.repeats < 1 or not 0 < options.scale < math.inf:
        parser.error("--repeats and --scale must be above zero.")
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        parser.error(f"--json needs a file in a folder that exists, not {options.json}.")
    return options


def main() -> None:
    options = parse_options()
    import torch

    # Idle threads spin, which would be charged to the baselines.
    torch.set_num_threads(1)
    machine = describe_machine()
    print(", ".join(f"{name} {value}" for name, value in machine.items()), end="\n\n", flush=True)
    results: dict[str, Results] = {}
    for recipe in options.recipes or RECIPES:
        module = importlib.import_module(f"scripts.bench.{recipe}")
        with tempfile.TemporaryDirectory(prefix="shardprep-bench-") as scratch:
            results[recipe] = module.run(options, Path(scratch))
        print(as_markdown(recipe, results[recipe]), flush=True)
        if options.json:
            options.json.write_text(json.dumps(as_json(machine, results), indent=2) + "\n")
    if options.quick:
        print("This was a quick run: start-up dominates, so its figures are not the real ones.")


if __name__ == "__main__":
    main()
