"""The options that `make bench` and `make bench-peers` share."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path


def parse_with_shared_options(
    parser: argparse.ArgumentParser, noun: str, names: Sequence[str], repeats: int, quick: int
) -> argparse.Namespace:
    """`noun` says what each of `names` is. `repeats` is the default, or `quick` in a trial run."""
    add, listed = parser.add_argument, ", ".join(names)
    add("names", nargs="*", metavar=noun.upper(), help=f"of {listed}; by default all")
    add("--quick", action="store_true", help="a trial run, so small that start-up dominates")
    add("--repeats", type=int, metavar="N", help=f"default {repeats}; {quick} if quick")
    add("--scale", type=float, default=1.0, metavar="X", help="multiply the size of each corpus")
    add("--json", type=Path, metavar="FILE", help="also write every measurement here")
    options = parser.parse_args()
    if options.repeats is None:
        options.repeats = quick if options.quick else repeats
    if unknown := set(options.names) - set(names):
        parser.error(f"there is no {noun} {min(unknown)!r}; choose from {listed}.")
    if options.repeats < 1 or not 0 < options.scale < math.inf:
        parser.error("--repeats and --scale must be above zero.")
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        parser.error(f"--json needs a file in a folder that exists, not {options.json}.")
    return options
