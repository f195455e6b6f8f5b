import os
import re
import subprocess
import sys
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


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "shardprep", "naflex", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    packages = set(re.findall(r"(?m)\| +(\w+)", imports))
    assert "typer" in packages
    assert not packages & {"numpy", "PIL", "torch", "fsspec", "rich"}


@pytest.mark.parametrize("recipe", ["naflex", "docs", "patches", "speech", "triples"])
def test_help_has_a_recipes_own_options_first_and_limits_last(recipe):
    sections = re.split(r"(?m)^(\w+):\n", prep(recipe, "--help").stdout)[1:]
    by_title = dict(zip(sections[::2], sections[1::2], strict=True))
    assert list(by_title)[:2] == ["Arguments", "Options"]
    assert list(by_title)[-2:] == ["Job", "Limits"]
    assert "--workers" in by_title["Job"]
    assert "--max-line-length" in by_title["Limits"]
