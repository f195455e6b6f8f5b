"""Table entries that are shell commands, such as `sox a.sph -t wav - |`.

Nothing of a command is left behind, however it or its caller ends.
"""

import errno
import functools
import hashlib
import os
import selectors
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

from shardprep.errors import BadInputError, SourceError
from shardprep.sources.stamps import with_faults_explained
from shardprep.sources.tables.join import KeyedRow

SizeCheck = Callable[[bytes, int], None]
"""Is given an output's first bytes and its size so far, and rejects one that is too large."""

_HEADERS_AND_TAGS = 1 << 20
_KEPT_STDERR_BYTES = 4096
# Leads the command's process group. Its input ends when the caller dies, however that happens.
_GUARD = ["/bin/sh", "-c", "read line; kill -s KILL 0"]


class Commands:
    """Runs commands in the folder where the job started. Output that the scan saw is kept."""

    def __init__(self, scratch: str, timeout: float, check_size: SizeCheck) -> None:
        self._scratch, self._timeout, self._check_size = scratch, timeout, check_size
        self._folder = os.getcwd()
        self._kept: dict[str, Path] = {}

    def output(self, entry: str) -> bytes:
        kept = self._kept.get(entry)
        if kept and os.path.exists(kept):  # On another machine it does not.
            return with_faults_explained(str(kept), kept.read_bytes)
        command = entry.removesuffix("|").rstrip()
        return with_faults_explained(
            self._folder,
            lambda: run_command(command, self._folder, self._timeout, self._check_size),
        )

    def keep(self, entry: str, output: bytes) -> None:
        path = Path(self._scratch, "output-" + hashlib.sha256(entry.encode()).hexdigest())
        with_faults_explained(str(path), lambda: _save(path, output))
        self._kept[entry] = path


def is_command(entry: str) -> bool:
    return entry.endswith("|")


def without_commands(path: str, rows: Iterable[KeyedRow]) -> Iterator[KeyedRow]:
    for row in rows:
        if is_command(row.value):
            raise SourceError(
                f"{path} line {row.line}: `{row.value}` is a shell command.\n"
                "If you trust every command in this table, pass --allow-commands to run them."
            )
        yield row


def _save(path: Path, output: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(output)


def run_command(command: str, cwd: str, timeout: float, check_size: SizeCheck) -> bytes:
    """Return what a command prints. Failure anywhere in its pipeline is a BadInputError."""
    if "\0" in command:
        raise BadInputError("the command holds a NUL character")
    with Popen(_GUARD, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, process_group=0) as guard:
        process = _start(command, cwd, guard.pid)
        with process:
            try:
                output, errors = _collect(process, time.monotonic() + timeout, check_size)
            except subprocess.TimeoutExpired:
                raise BadInputError(f"the command did not finish within {timeout:g} s") from None
            finally:
                # SIGKILL, since the command inherits whatever signals its caller blocks.
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(guard.pid, signal.SIGKILL)
                process.kill()  # In case it left the group.
    status = process.returncode
    if status == 0 and output:
        return output
    if status < 0:
        reason = f"was killed by signal {-status}"
    else:
        reason = f"exited with status {status}" if status else "printed nothing"
    lines = errors.decode(errors="replace").strip().splitlines()
    detail = "".join(c if c.isprintable() else " " for c in lines[-1][:300]) if lines else ""
    raise BadInputError(f"the command {reason}" + (f": {detail.strip()}" if detail else ""))


@functools.cache
def _shell() -> tuple[str, list[str]]:
    bash = shutil.which("bash")
    return (os.path.abspath(bash), ["bash", "-o", "pipefail"]) if bash else ("/bin/sh", ["sh"])


def _start(command: str, cwd: str, group: int) -> Popen[bytes]:
    executable, arguments = _shell()
    try:
        return Popen(
            [*arguments, "-c", "--", command],
            executable=executable,
            cwd=cwd or None,
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=PIPE,
            process_group=group,
        )
    except OSError as error:
        if error.errno == errno.E2BIG:
            raise BadInputError("the command is too long to run") from None
        raise


def _collect(process: Popen[bytes], deadline: float, check_size: SizeCheck) -> tuple[bytes, bytes]:
    """Do as `communicate` does, but let no command that prints for ever fill the memory."""
    assert process.stdout
    assert process.stderr
    pieces, size, head, errors = [], 0, b"", b""
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        selector.register(process.stderr, selectors.EVENT_READ)
        while selector.get_map():
            left = deadline - time.monotonic()
            if left <= 0:
                raise subprocess.TimeoutExpired(process.args, 0)
            for ready, _ in selector.select(min(left, 3600)):
                piece = os.read(ready.fd, 1 << 16)
                if not piece:
                    selector.unregister(ready.fileobj)
                elif ready.fileobj is process.stderr:
                    errors = (errors + piece)[-_KEPT_STDERR_BYTES:]
                else:
                    pieces.append(piece)
                    size += len(piece)
            if size > _HEADERS_AND_TAGS:
                head = head or b"".join(pieces)
                check_size(head, size - _HEADERS_AND_TAGS)
    process.wait(max(0, deadline - time.monotonic()))
    return b"".join(pieces), errors
