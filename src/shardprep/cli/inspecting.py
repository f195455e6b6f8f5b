"""`prep info` and `prep verify`."""

import itertools
import json
import math
from collections.abc import Iterator
from typing import Annotated, Any

from typer import Argument, Option

import shardprep
from shardprep.cli.messages import counted, inert, readable_size, say
from shardprep.interface.options import flag

_WIDEST_BAR = 24
_MOST_ROWS = 8

Out = Annotated[str, Argument(help="A dataset's folder or URL.")]
FollowLinks = Annotated[
    bool, Option("--follow-links", help="Read through symbolic links wherever they lead.")
]


def info(
    out: Out,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    shape_files: Annotated[
        str | None, Option(metavar="DIR", help="Also write ESPnet's NAME_shape files there.")
    ] = None,
    follow_links: FollowLinks = False,
) -> None:
    """Show a dataset's recipe, options, size, lengths and rejections."""
    if shape_files:
        for path in shardprep.write_shape_files(out, shape_files, follow_links=follow_links):
            say(f"Wrote {path}.")
    described = shardprep.info(out, follow_links=follow_links)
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
            if count and name != "audio_microseconds" and not name.startswith("truncated_")
        ),
        *(
            (f"truncated {kind}", f"{share:.1%} ({described['counts'][f'truncated_{kind}']:,})")
            for kind, share in described["truncated"].items()
        ),
        *((flag(name), _spelled(value)) for name, value in described["options"].items()),
        ("made with", libraries),
        *(_histogram_rows(**described["lengths"]) if "lengths" in described else []),
        *_grid_rows(described.get("grids", {})),
        *_rejection_rows(described["rejections"]),
    ]


def _histogram_rows(edges: list[int], counts: list[int]) -> Iterator[tuple[str, str]]:
    digits = len(f"{edges[-1]:,}")
    spans = (
        f"{low:>{digits},} to {high - 1:>{digits},}" for low, high in itertools.pairwise(edges)
    )
    return _bars("lengths", dict(zip(spans, counts, strict=True)))


def _grid_rows(grids: dict[str, int]) -> Iterator[tuple[str, str]]:
    shown = dict(itertools.islice(grids.items(), _MOST_ROWS))
    if rest := sum(grids.values()) - sum(shown.values()):
        shown["other"] = rest
    return _bars("grids" if "x" in "".join(grids) else "tiles", shown)


def _bars(title: str, counts: dict[str, int]) -> Iterator[tuple[str, str]]:
    for number, (label, count) in enumerate(counts.items()):
        bar = "#" * math.ceil(_WIDEST_BAR * count / max(counts.values()))
        line = f"{label:>{max(map(len, counts))}} {count / sum(counts.values()):6.1%} {bar}"
        yield "" if number else title, line


def _rejection_rows(groups: list[dict[str, Any]]) -> Iterator[tuple[str, str]]:
    for number, group in enumerate(groups[:_MOST_ROWS]):
        like = "" if group["reason"] == group["example"] or group["count"] == 1 else "like "
        yield "" if number else "rejections", f"{group['count']:,} {like}{group['example']!r}"
    if rest := groups[_MOST_ROWS:]:
        yield (
            "",
            f"{sum(group['count'] for group in rest):,} for {counted(len(rest), 'other reason')}",
        )


def _spelled(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_spelled, value))
    return value if isinstance(value, str) else json.dumps(value)


def verify(
    out: Out,
    repair: Annotated[
        bool, Option("--repair", help="Mark damaged shards, for the original command to rebuild.")
    ] = False,
    follow_links: FollowLinks = False,
) -> None:
    """Check every byte of a dataset against its checksums, and each index against its tar."""
    from tqdm import tqdm

    from shardprep.format.manifest import read_manifest
    from shardprep.read.opening import open_for_reading

    # Not `info`, which would stop at the first damaged index.
    folder = open_for_reading(out, follow_links=follow_links)
    manifest = read_manifest(folder)
    with tqdm(total=manifest.bytes, unit="B", unit_scale=True, leave=False, disable=None) as bar:
        marked = shardprep.verify(
            out, repair=repair, advanced=bar.update, follow_links=follow_links
        )
    if marked:
        for line in marked:
            say(line)
        say("Now rerun the prep command that made the dataset. It rebuilds just those shards.")
        return
    samples, shards = counted(manifest.samples, "sample"), counted(manifest.shards, "shard")
    say(f"{folder.label()} is whole: {samples} in {shards}.")
