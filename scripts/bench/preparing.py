"""Trials of the real `prep` command, from starting the interpreter to the finished folder."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from scripts.bench.timing import Trial, run_command
from scripts.commands import prep


def prep_trial(label: str, arguments: Sequence[object], out: Path, items: int) -> Trial:
    def clear() -> None:
        # Left in place, a finished dataset would make the command do nothing.
        if out.exists():
            shutil.rmtree(out)

    return Trial(label, lambda: run_command(prep(*arguments, "-o", out)), items, reset=clear)
