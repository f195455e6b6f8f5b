"""Running `prep` where the reader can see it."""

import shlex
import subprocess

from scripts.commands import prep


def show_prep(*arguments: object) -> None:
    print("$ prep", shlex.join(map(str, arguments)), flush=True)
    if status := subprocess.run(prep(*arguments)).returncode:
        raise SystemExit(status)
