"""What every recipe's command shares: its options, the run, and the closing summary."""

import functools
import inspect
import time
from collections.abc import Callable
from typing import Annotated, Any, Literal

import typer

import shardprep
from shardprep.cli.messages import say
from shardprep.cli.summaries import show_estimate, show_summary
from shardprep.errors import OptionError
from shardprep.interface import Recipe
from shardprep.interface.options import flag

Job = tuple[Recipe, str | None]


def from_options(recipe: type[Recipe], arguments: dict[str, Any]) -> Job:
    """The job of a command whose arguments are `source` and the recipe's own options."""
    options = {name: value for name, value in arguments.items() if name != "source"}
    return recipe(**options), arguments["source"]


def recipe_command(describe: Callable[..., Job]) -> Callable[..., None]:
    """A command with the options of `describe`, which makes the job, and those of `_run`."""
    own = inspect.signature(describe).parameters
    shared = list(inspect.signature(_run).parameters.values())[1:]
    if taken := own.keys() & {parameter.name for parameter in shared}:
        raise OptionError(
            f"the recipe has an option {flag(min(taken))}, as every command does.\n"
            "Give the option another name."
        )

    @functools.wraps(describe)
    def command(**given: Any) -> None:
        job = describe(**{name: given.pop(name) for name in own})
        _run(job, **given)

    parameters = [shared[0], *own.values(), *shared[1:]]
    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    vars(command)["__signature__"] = inspect.Signature(keywords)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _run(
    job: Job,
    out: Annotated[
        str, typer.Option("-o", "--out", metavar="OUT", help="The dataset's folder or URL.")
    ],
    workers: Annotated[
        int | None,
        typer.Option(metavar="N", help="Processes.  [default: the usable cores, if memory allows]"),
    ] = None,
    shard_size: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE", help="Target size of a shard.  [default: 256MB; less under 256 GB]"
        ),
    ] = None,
    compress: Annotated[
        Literal["none", "zstd"],
        typer.Option(help="Lossless. Smaller, slower to read, and not decoded by stock readers."),
    ] = "none",
    on_error: Annotated[
        Literal["skip", "fail"], typer.Option(help="List a bad input in rejected.jsonl, or stop.")
    ] = "skip",
    max_rejects: Annotated[
        str | None,
        typer.Option(
            metavar="N|N%", help="Stop past this many rejections.  [default: 50% of 100 or more]"
        ),
    ] = None,
    input_timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="Reject an input that takes longer to decode.")
    ] = 600.0,
    overwrite: Annotated[
        bool,
        typer.Option("--overwrite", help="Replace the dataset in OUT, once the new one is whole."),
    ] = False,
    append: Annotated[
        bool, typer.Option("--append", help="Add the inputs that the dataset in OUT lacks.")
    ] = False,
    part: Annotated[
        str | None,
        typer.Option(metavar="I/N", help="Do part I, from 0, of N. prep merge finishes them."),
    ] = None,
    engine: Annotated[
        Literal["local", "ray"], typer.Option(help="Processes on this machine, or a Ray cluster.")
    ] = "local",
    ray_address: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="[default: RAY_ADDRESS, else a new local cluster]"),
    ] = None,
    limit: Annotated[int | None, typer.Option(metavar="N", help="Take the first N inputs.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Estimate size and time, and write nothing.")
    ] = False,
) -> None:
    from shardprep.cli.progress import progress_for_stderr

    act = shardprep.estimate if dry_run else shardprep.prepare
    began = time.monotonic()
    try:
        with progress_for_stderr() as progress:
            result = act(
                *job,
                out,
                workers=workers,
                shard_size=shard_size,
                compress=compress,
                on_error=on_error,
                overwrite=overwrite,
                limit=limit,
                max_rejects=max_rejects,
                input_timeout=input_timeout,
                append=append,
                part=part,
                engine=engine,
                ray_address=ray_address,
                progress=progress,
            )
    except KeyboardInterrupt:
        say("Interrupted." if dry_run else "Interrupted. Run the same command again to resume.")
        raise typer.Exit(130) from None
    if isinstance(result, shardprep.Estimate):
        show_estimate(result)
    else:
        show_summary(result, out, time.monotonic() - began)
