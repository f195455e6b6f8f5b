"""Fuzz the given targets in turn, or all of them. Finds are kept in --out."""

import argparse
import os
import random
import resource
import subprocess
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

from scripts.fuzz.target import MODULE_OF, make_target, mutated

_MORE_MEMORY = 3 << 30  # Beyond it, an allocation that an input talked us into is a MemoryError.
_SECONDS_FOR_AN_INPUT = 30
_WARMING_SEEDS = 8


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m scripts.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(MODULE_OF))
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--out", type=Path, default=Path("build/fuzz"))
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run one target on a find")
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.targets) - set(MODULE_OF):
        parser.error(f"there is no target {min(unknown)!r}; choose from {', '.join(MODULE_OF)}")
    if options.replay and len(options.targets) != 1:
        parser.error("--replay needs one target")
    if options.scratch:
        fuzz(options.targets[0], options.seconds, options.out, options.scratch)
    failed = False
    for name in options.targets or MODULE_OF:
        with tempfile.TemporaryDirectory() as scratch:
            if options.replay:
                make_target(name, Path(scratch)).run(options.replay.read_bytes())
                continue
            for earlier in (options.out / name).glob("find-*"):
                earlier.rename(options.out / name / "corpus" / earlier.name)  # So it is run again.
            # In a process of its own, which libFuzzer ends without cleaning up.
            command = [sys.executable, "-m", "scripts.fuzz", name, f"--scratch={scratch}"]
            ended = subprocess.run(
                [*command, f"--seconds={options.seconds}", f"--out={options.out}"]
            )
            failed |= ended.returncode != 0 or any((options.out / name).glob("find-*"))
    return int(failed)


def fuzz(name: str, seconds: int, out: Path, scratch: Path) -> None:
    import atheris

    (corpus := out / name / "corpus").mkdir(parents=True, exist_ok=True)
    with atheris.instrument_imports(include=["shardprep"], enable_loader_override=False):
        target = make_target(name, scratch)
        for number, seed in enumerate(target.seeds):
            (corpus / f"seed-{number}").write_bytes(seed)
        for seed in target.seeds[:_WARMING_SEEDS]:
            target.run(seed)  # Imports that wait for their first use happen here.
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    limit = pages * resource.getpagesize() + _MORE_MEMORY
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    warnings.simplefilter("ignore")
    places = set()

    def run(data: bytes) -> None:
        try:
            target.run(data)
        except Exception as error:  # One find for each place, and the search goes on.
            frames = traceback.extract_tb(error.__traceback__)
            last = [each for each in frames if "shardprep" in each.filename][-1:] or frames[-1:]
            if (place := (type(error), last[0].filename, last[0].lineno)) not in places:
                places.add(place)
                (find := out / name / f"find-{os.getpid()}-{len(places)}").write_bytes(data)
                print(f"{find}:", file=sys.stderr)
                traceback.print_exception(error, limit=-4, chain=False)

    def mutate(data: bytes, most: int, seed: int) -> bytes:
        return atheris.Mutate(data, most) if seed % 3 else mutated(data, random.Random(seed))[:most]

    flags = [f"-max_total_time={seconds}", f"-timeout={_SECONDS_FOR_AN_INPUT}", "-max_len=16384"]
    flags += [f"-artifact_prefix={out / name}/find-", "-verbosity=0", "-print_final_stats=1"]
    print(f"Fuzzing {name} for {seconds} s", file=sys.stderr)
    atheris.Setup([sys.argv[0], *flags, "-print_funcs=0", str(corpus)], run, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    sys.exit(main())
