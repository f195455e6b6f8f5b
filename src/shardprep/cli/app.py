"""The commands of `prep`."""

import os
from typing import Annotated

import typer

import shardprep
from shardprep.cli import docs, inspecting, merge, naflex, patches, show, speech, triples
from shardprep.cli.job import recipe_command
from shardprep.cli.messages import exit_with

app = typer.Typer(
    help="Decode, resize and tokenize a corpus once, into shards that stream into torch.",
    no_args_is_help=True,
    rich_markup_mode=None,  # Importing rich would double the time that --help takes.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command()(recipe_command(naflex.naflex))
app.command()(recipe_command(docs.docs))
app.command()(recipe_command(patches.patches))
app.command()(recipe_command(speech.speech))
app.command()(recipe_command(triples.triples))
app.command()(merge.merge)
app.command()(inspecting.info)
app.command()(inspecting.verify)
app.command()(show.show)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"shardprep {shardprep.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    pass


def main() -> None:
    # The driver does no linear algebra, and idle BLAS threads spin for a while as NumPy loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        app(prog_name="prep")
    except shardprep.ShardprepError as error:
        exit_with(error)
