"""Running `prep` as a user does, and looking at what it left."""

import json
import os
import subprocess
import sys
from contextlib import chdir
from unittest import mock

import pytest
from typer.testing import CliRunner

from shardprep.cli import main
from tests import processes

PREP = [sys.executable, "-m", "shardprep"]


def prep(*arguments, status=0, **options):
    """Run `prep`, in this process unless the test is marked `processes` or `slow`."""
    arguments = list(map(str, arguments))
    if processes.are_real():
        command = [*PREP, *arguments]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    else:
        result = _run_here(arguments, **options)
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode == status, result.stderr
    return result


def _run_here(arguments, cwd=".", env=None):
    with (
        chdir(cwd),
        mock.patch.dict(os.environ, dict(os.environ if env is None else env), clear=True),
        mock.patch.multiple(sys, argv=["prep", *arguments], path=list(sys.path)),
        CliRunner().isolation() as (stdout, stderr, _),
    ):
        with pytest.raises(SystemExit) as ended:
            main()
        sys.stdout.flush()
        sys.stderr.flush()
        printed = stdout.getvalue().decode(), stderr.getvalue().decode()
    return subprocess.CompletedProcess(arguments, ended.value.code or 0, *printed)


def contents(folder):
    """Every file's bytes by relative path, but for the plans, which hold modification times."""
    files = (path for path in folder.rglob("*") if path.is_file() and not path.match("plan*.idx"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def rejections(out):
    return [json.loads(line) for line in (out / "rejected.jsonl").read_text().splitlines()]


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)
