import os
import re

import pytest

import shardprep
from tests.commands import prep


def test_a_run_is_summed_up_on_stderr(first_run):
    assert first_run.stdout == ""
    assert first_run.stderr.startswith("Prepared out: 6 samples in ")
    assert "1 input rejected; out/rejected.jsonl has the reasons." in first_run.stderr
    assert "1 other file passed over." in first_run.stderr
    assert "shardprep.loader('out'" in first_run.stderr


def test_a_repeat_says_that_there_was_nothing_to_do(home, first_run):
    assert prep("naflex", "photos", "-o", "out", cwd=home).stderr.startswith("out is up to date")


def test_a_dry_run_estimates_the_size_and_writes_nothing(home, first_run):
    message = prep("naflex", "photos", "-o", "dry", "--dry-run", cwd=home).stderr
    megabytes = float(re.match(r"7 inputs would make about ([0-9.]+) MB", message)[1])
    assert megabytes * 1e6 == pytest.approx(shardprep.info(home / "out")["bytes"], rel=0.5)
    assert not (home / "dry").exists()


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("photos", 2, "--out"),
        ("photos -o new --grid round", 2, "--grid"),
        ("photos -o new --patch-size 0", 2, "--patch-size"),
        ("photos -o new --shard-size big", 2, "--shard-size"),
        ("absent -o new", 1, "absent does not exist"),
        ("photos -o photos --overwrite", 1, "files that shardprep did not write"),
        ("photos -o photos/notes.md/new", 1, "photos/notes.md is a file"),
        ("photos -o out --max-patches 64", 1, "--max-patches was 256, and is now 64"),
    ],
)
def test_a_mistake_gives_one_message_and_its_exit_status(home, first_run, arguments, status, cause):
    result = prep("naflex", *arguments.split(), status=status, cwd=home)
    assert result.stdout == ""
    assert cause in result.stderr
    assert result.stderr.lower().count("error:") == 1
    assert not (home / "new").exists()


def test_an_own_option_that_every_command_has_is_named(capsys):
    class Hasty(shardprep.FileRecipe):
        name = "hasty"
        suffixes = ".txt"
        input_timeout: float = 1.0

        def encode(self, data):
            return {}

    with pytest.raises(SystemExit, match="2"):
        shardprep.command(Hasty, ["--help"])
    assert "has an option --input-timeout" in capsys.readouterr().err


@pytest.mark.processes
def test_no_usable_sample_is_a_failure_whose_names_are_shown_inert(tmp_path):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/[red]\x1b[2J\r\u202e:smile:\nerror.jpg").touch()
    environment = {**os.environ, "PYTHONUTF8": "1"}
    message = prep("naflex", "photos", "-o", "out", status=1, cwd=tmp_path, env=environment).stderr
    assert message.startswith("error: no input gave a sample.")
    assert r"[red]\x1b[2J\r\u202e:smile:" in message
    assert all(line.startswith(" ") for line in message.splitlines()[1:])
