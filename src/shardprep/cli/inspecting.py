"""`prep info` and `prep verify`."""

import json
import math
from collections.abc import Iterator
from typing import Annotated, Any

from typer import Argument, Option

import shardprep
from shardprep.cli.messages import counted, inert, readable_size, say
from shardprep.interface.options import flag

_WIDEST_BAR = 24

Out = Annotated[str, Argument(help="A dataset's folder or URL.")]


def info(
    out: Out,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    shape_files: Annotated[
        str | None, Option(metavar="DIR", help="Also write ESPnet's NAME_shape files there.")
    ] = None,
) -> None:
    """Show a dataset's recipe, options, size and lengths."""
    for path in shardprep.write_shape_files(out, shape_files) if shape_files else ():
        say(f"Wrote {path}.")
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
        ("--compress", described["compress"]),
        *([("hours", f"{described['hours']:,.2f}")] if "hours" in described else []),
        *(
            (name.replace("_", " "), f"{count:,}")
            for name, count in described["counts"].items()
            if count and name != "audio_microseconds"
        ),
        *((flag(name), _spelled(value)) for name, value in described["options"].items()),
        ("made with", libraries),
        *(_histogram_rows(**described["lengths"]) if "lengths" in described else []),
    ]


def _histogram_rows(edges: list[int], counts: list[int]) -> Iterator[tuple[str, str]]:
    digits = len(f"{edges[-1]:,}")
    for number, count in enumerate(counts):
        span = f"{edges[number]:>{digits},} to {edges[number + 1] - 1:>{digits},}"
        bar = "#" * math.ceil(_WIDEST_BAR * count / max(counts))
        yield "" if number else "lengths", f"{span} {count / sum(counts):6.1%} {bar}"


def _spelled(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_spelled, value))
    return value if isinstance(value, str) else json.dumps(value)


def verify(out: Out) -> None:
    """Check every byte of a dataset against its checksums."""
    from tqdm import tqdm

    from shardprep.format.manifest import read_manifest
    from shardprep.storage import open_folder

    # Not `info`, which would stop at the first damaged index.
    described = vars(read_manifest(open_folder(out)))
    with tqdm(
        total=described["bytes"], unit="B", unit_scale=True, leave=False, disable=None
    ) as bar:
        shardprep.verify(out, advanced=bar.update)
    samples, shards = counted(described["samples"], "sample"), counted(described["shards"], "shard")
    say(f"{out} is whole: {samples} in {shards}.")
