"""`prep` with the tests' recipe as one more command."""

from shardprep.cli.app import app, main
from shardprep.cli.flags import add_command
from tests.write.notes import Notes

if __name__ == "__main__":
    add_command(app, Notes, own=True)
    main()
