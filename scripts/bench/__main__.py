"""Measure recipes beside their online baselines. Rates are per core: they count all CPU time."""

import argparse
import importlib
import json
import tempfile
from pathlib import Path

from scripts.bench.machine import describe_machine, require_kernels
from scripts.bench.options import parse_with_shared_options
from scripts.bench.report import as_json, as_markdown
from scripts.bench.results import Results

# Each names a module here with `run(options, scratch) -> Results`.
BENCHMARKS = ("naflex", "docs", "speech", "triples", "patches", "compression")
BENCHMARKS += ("buckets", "scale", "shuffle", "clusters")
REPEATS, QUICK_REPEATS = 5, 2


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m scripts.bench", description=__doc__)
    add = parser.add_argument
    add("--large", action="store_true", help="also the rows that need 12 GB in TMPDIR, and minutes")
    add("--photos", type=Path, metavar="DIR", help="your own JPEGs, which are copied to TMPDIR")
    return parse_with_shared_options(parser, "benchmark", BENCHMARKS, REPEATS, QUICK_REPEATS)


def main() -> None:
    options = parse_options()
    import torch

    # Idle threads spin, which would be charged to the baselines.
    torch.set_num_threads(1)
    require_kernels()
    machine = describe_machine()
    print(", ".join(f"{name} {value}" for name, value in machine.items()), end="\n\n", flush=True)
    results: dict[str, Results] = {}
    for name in options.names or BENCHMARKS:
        module = importlib.import_module(f"scripts.bench.{name}")
        with tempfile.TemporaryDirectory(prefix="shardprep-bench-") as scratch:
            results[name] = module.run(options, Path(scratch))
        print(as_markdown(name, results[name]), flush=True)
        if options.json:
            options.json.write_text(json.dumps(as_json(machine, results), indent=2) + "\n")
    if options.quick:
        print("This was a quick run: start-up dominates, so its figures are not the real ones.")


if __name__ == "__main__":
    main()
