"""`prep show`."""

import os
from typing import Annotated

from typer import Option

import shardprep
from shardprep.cli.inspecting import FollowLinks, Out
from shardprep.cli.messages import readable_size, say


def show(
    out: Out,
    file: Annotated[
        str | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .html page, or a .png contact sheet. By default NAME.html, here.",
        ),
    ] = None,
    count: Annotated[
        int | None,
        Option("--count", "-n", help="How many samples, spread over the dataset. By default 24."),
    ] = None,
    ids: Annotated[
        list[str] | None, Option("--id", metavar="ID", help="This sample. It can be repeated.")
    ] = None,
    seed: Annotated[int, Option(help="Picks other samples.")] = 0,
    follow_links: FollowLinks = False,
) -> None:
    """Write a page of samples as a model will see them, rebuilt from the shards."""
    written = shardprep.show(
        out, file, count=count, ids=ids or (), seed=seed, follow_links=follow_links
    )
    say(f"Wrote {written} ({readable_size(os.path.getsize(written))}).")
