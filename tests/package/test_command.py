import os
from importlib.metadata import version

import pytest

from tests.commands import prep


@pytest.mark.processes
def test_the_version_is_that_of_the_distribution():
    assert prep("--version").stdout == f"shardprep {version('shardprep')}\n"


def test_a_shell_completes_commands_and_options():
    def completions(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return prep(env={**os.environ, "_PREP_COMPLETE": "complete_bash", **words}).stdout.split()

    assert completions("prep tri") == ["triples"]
    assert completions("prep naflex --max-pa") == ["--max-patches"]
    assert "--install-completion" in prep("--help").stdout
