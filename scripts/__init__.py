"""The benchmarks, the demo, the fuzzer, and their corpora and servers. None of it is installed."""

import sys
from pathlib import Path


def prep(*arguments: object) -> list[str]:
    """Return the command line of this environment's `prep`, whether or not that is on PATH."""
    return [str(Path(sys.executable).with_name("prep")), *map(str, arguments)]
