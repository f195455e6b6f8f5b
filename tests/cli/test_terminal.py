import os
import pty
import subprocess
import termios
from contextlib import suppress

import pytest

import shardprep
from shardprep.cli import terminal
from tests.commands import PREP, prep


def imported_by(*arguments):
    """Top-level packages that the command and its workers import."""
    log = prep(*arguments, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}).stderr
    lines = [line for line in log.splitlines() if line.startswith("import time:")]
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


@pytest.mark.processes
def test_help_imports_nothing_heavy():
    imported = imported_by("--help")
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "PIL", "fsspec"}


@pytest.mark.processes
def test_neither_the_driver_nor_its_workers_import_torch(home, tmp_path):
    imported = imported_by("naflex", home / "photos", "-o", tmp_path / "out", "--workers", 1)
    assert "PIL" in imported
    assert "torch" not in imported


def test_the_version_is_the_packages():
    assert prep("--version").stdout == f"shardprep {shardprep.__version__}\n"


def test_a_terminal_gets_a_bar_that_makes_way_for_the_summary(home, tmp_path):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    command = [*PREP, "naflex", home / "photos", "-o", "out", "--workers", "1"]
    shown = b""
    with subprocess.Popen(command, stderr=theirs, cwd=tmp_path) as process:
        os.close(theirs)
        with suppress(OSError):  # Linux reports the end of a terminal as an error.
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0
    assert b"Preparing:" in shown
    assert b"0/7" in shown
    assert b" \rPrepared out: 6 samples" in shown


def test_a_log_gets_plain_lines(monkeypatch, capsys):
    monkeypatch.setattr(terminal, "_SECONDS_BETWEEN_LINES", 0)
    with terminal.progress_for_stderr() as log:
        log.started(2000, 500)
        log.advanced(1500, 3)
    resuming, line = capsys.readouterr().err.splitlines()
    assert resuming == "Resuming: 500 of 2,000 inputs are done."
    assert line.startswith("1,500 of 2,000, ")
    assert line.endswith(" left, 3 rejected")
