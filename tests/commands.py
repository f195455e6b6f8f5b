"""Running `prep` as a user does, and looking at what it left."""

import json
import subprocess
import sys

PREP = [sys.executable, "-m", "shardprep"]


def prep(*arguments, status=0, **options):
    result = subprocess.run(
        [*PREP, *map(str, arguments)], capture_output=True, text=True, timeout=120, **options
    )
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode == status, result.stderr
    return result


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
