"""Running `prep` as a user does."""

import sys
from pathlib import Path


def prep(*arguments: object) -> list[str]:
    """The command line of this environment's `prep`, whether or not that is on PATH."""
    return [str(Path(sys.executable).with_name("prep")), *map(str, arguments)]
