"""Run the shell command of a wav.scp entry, and leave nothing of it behind."""

import errno
import functools
import os
import selectors
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen

from shardprep.errors import BadInputError
from shardprep.interface.limits import USUAL, Limits
from shardprep.media.audio.span import Span
from shardprep.media.audio.wav import parse_wav

_HEADERS_AND_TAGS = 1 << 20
_KEPT_STDERR_BYTES = 4096
# Leads the command's process group. Its input ends when the caller dies, however that happens.
_GUARD = ["/bin/sh", "-c", "read line; kill -s KILL 0"]


def run_command(command: str, cwd: str, timeout: float, limits: Limits = USUAL) -> bytes:
    """What a command prints. Failure anywhere in its pipeline is a BadInputError."""
    if "\0" in command:
        raise BadInputError("the command holds a NUL character")
    with Popen(_GUARD, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, process_group=0) as guard:
        process = _start(command, cwd, guard.pid)
        with process:
            try:
                output, errors = _collect(process, time.monotonic() + timeout, limits)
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


def _collect(process: Popen[bytes], deadline: float, limits: Limits) -> tuple[bytes, bytes]:
    """Like `communicate`, but a command that prints for ever cannot fill the memory."""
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
                _check_output(head, size - _HEADERS_AND_TAGS, limits)
    process.wait(max(0, deadline - time.monotonic()))
    return b"".join(pieces), errors


def _check_output(head: bytes, size: int, limits: Limits) -> None:
    wav = parse_wav(Span(head, 0, sys.maxsize), head)  # The rest is still to come.
    if wav and wav.sample_bytes:
        limits.check_audio(size // wav.block, wav.rate, wav.channels)
    elif size > (most := 2 * limits.max_array_values):
        raise BadInputError(
            f"the command printed more than {most:,} bytes; raise --max-array-values to accept it"
        )
