"""`prep merge`."""

from typing import Annotated

from typer import Argument, Option

import shardprep
from shardprep.cli.messages import show_warning
from shardprep.cli.summaries import show_summary


def merge(
    out: Annotated[str, Argument(help="The folder or URL that the parts were given.")],
    max_rejects: Annotated[
        str | None, Option(metavar="N|N%", help="[default: what the parts were given]")
    ] = None,
) -> None:
    """Finish a dataset that was prepared in parts. No shard is copied."""
    summary = shardprep.merge(out, max_rejects=max_rejects)
    for warning in summary.warnings:
        show_warning(warning)
    show_summary(summary, out, merged=True)
