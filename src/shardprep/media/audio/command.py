"""Run the shell command of a wav.scp entry, and leave nothing of it behind."""

import errno
import functools
import os
import selectors
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen

from shardprep.errors import BadInputError

MAX_OUTPUT_BYTES = 1 << 32  # The most that a WAV file can declare.
_KEPT_STDERR_BYTES = 4096
# Leads the command's process group. Its input ends when the caller dies, however that happens.
_GUARD = ["/bin/sh", "-c", "read line; kill -s KILL 0"]


def run_command(command: str, cwd: str, timeout: float) -> bytes:
    """What a command prints. Failure anywhere in its pipeline is a BadInputError."""
    if "\0" in command:
        raise BadInputError("the command holds a NUL character")
    with Popen(_GUARD, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, process_group=0) as guard:
        process = _start(command, cwd, guard.pid)
        with process:
            try:
                output, errors = _collect(process, time.monotonic() + timeout)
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


def _collect(process: Popen[bytes], deadline: float) -> tuple[bytes, bytes]:
    """Like `communicate`, but a command that prints for ever cannot fill the memory."""
    assert process.stdout
    assert process.stderr
    pieces, size, errors = [], 0, b""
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
            if size > MAX_OUTPUT_BYTES:
                raise BadInputError(f"the command printed more than {MAX_OUTPUT_BYTES} bytes")
    process.wait(max(0, deadline - time.monotonic()))
    return b"".join(pieces), errors
