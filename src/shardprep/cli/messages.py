"""Text for the terminal. Names and reasons come from users' files, so they are shown inert."""

import sys
import unicodedata
from typing import NoReturn

from shardprep.errors import OptionError, ShardprepError

_UNPRINTABLE = {"Cc", "Cs", "Zl", "Zp"}
_DIRECTION_CONTROLS = set("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def inert(text: str) -> str:
    """One line in which nothing can move the cursor or fail to encode."""
    return "".join(
        ascii(character)[1:-1]
        if unicodedata.category(character) in _UNPRINTABLE or character in _DIRECTION_CONTROLS
        else character
        for character in text
    )


def say(message: str = "") -> None:
    print(inert(message), file=sys.stderr)


def exit_with(error: ShardprepError) -> NoReturn:
    _show("error", "bold red", str(error))
    sys.exit(2 if isinstance(error, OptionError) else 1)


def show_warning(message: str) -> None:
    _show("warning", "bold yellow", message)


def _show(label: str, style: str, message: str) -> None:
    from rich.console import Console
    from rich.text import Text

    indent = "\n" + " " * (len(label) + 2)
    body = indent.join(map(inert, message.split("\n")))
    Console(stderr=True, soft_wrap=True).print(Text.assemble((f"{label}:", style), " ", body))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def readable_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.95:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:,.1f} PB"


def readable_time(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
