"""`prep info` and `prep verify`."""

import json
from typing import Annotated, Any

from typer import Argument, Option

import shardprep
from shardprep.cli.messages import counted, inert, readable_size, say
from shardprep.interface.options import flag

Out = Annotated[str, Argument(help="A dataset's folder or URL.")]


def info(
    out: Out, as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False
) -> None:
    """Show a dataset's recipe, options and size."""
    described = shardprep.info(out)
    if as_json:
        print(json.dumps(described, indent=2))
        return
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(show_header=False, box=None, pad_edge=False)
    table.add_column(style="bold")
    table.add_column(overflow="fold")
    for name, value in _rows(described):
        table.add_row(Text(inert(name)), Text(inert(value)))
    Console().print(table)


def _rows(described: dict[str, Any]) -> list[tuple[str, str]]:
    libraries = ", ".join(f"{name} {version}" for name, version in described["libraries"].items())
    return [
        ("recipe", described["recipe"]),
        *((name, f"{described[name]:,}") for name in ("samples", "rejected", "shards")),
        ("size", readable_size(described["bytes"])),
        *((flag(name), _spelled(value)) for name, value in described["options"].items()),
        ("made with", libraries),
    ]


def _spelled(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_spelled, value))
    return value if isinstance(value, str) else json.dumps(value)


def verify(out: Out) -> None:
    """Check every byte of a dataset against its checksums."""
    from tqdm import tqdm

    described = shardprep.info(out)
    with tqdm(
        total=described["bytes"], unit="B", unit_scale=True, leave=False, disable=None
    ) as bar:
        shardprep.verify(out, advanced=bar.update)
    samples, shards = counted(described["samples"], "sample"), counted(described["shards"], "shard")
    say(f"{out} is whole: {samples} in {shards}.")
