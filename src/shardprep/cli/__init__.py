"""The `prep` command. Each command imports what it needs when it runs, so that help is quick."""

from shardprep.cli.app import main

__all__ = ["main"]
