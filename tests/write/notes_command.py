"""`prep` with the tests' recipe as one more command."""

from shardprep.cli.app import app, main
from shardprep.cli.job import recipe_command
from tests.write.notes import Notes


def notes(source: str, control: str = "", copies: int = 1):
    return Notes(control=control, copies=copies), source


if __name__ == "__main__":
    app.command()(recipe_command(notes))
    main()
