"""Running a decoder in a process of its own, so that its crash or hang is only an exception."""

import json
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Generic, Protocol, Self, TypeVar

from shardprep import storage
from shardprep.errors import BadInputError, JobError, ShardprepError, StorageError
from shardprep.storage.files import options_in_use

_START = (
    "import importlib, json, sys; sys.path[:] = json.loads(sys.argv[3]); "
    "importlib.import_module(sys.argv[1]).serve(int(sys.argv[2]))"
)
# These come from outside: from a kernel that is out of memory, a scheduler or a person.
_NOT_THE_INPUTS_FAULT = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


class Child:
    """A Python process that runs `serve(descriptor)` of a module, and the connection to it.

    `multiprocessing` would import the user's main script, and torch with it.
    """

    def __init__(
        self, module: str, inherited: Sequence[int] = (), environment: Mapping[str, str] = {}
    ) -> None:
        ours, theirs = socket.socketpair()
        self.connection = Connection(ours.detach())
        paths = json.dumps(list(map(str, sys.path)))
        # The child inherits the mask, so Ctrl-C reaches its parent alone.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, module, str(theirs.fileno()), paths],
                stdin=subprocess.DEVNULL,
                pass_fds=(theirs.fileno(), *inherited),
                env={**os.environ, **environment},
            )
        finally:
            theirs.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def stop(self) -> int:
        self.process.kill()
        self.connection.close()
        return self.process.wait()


def describe_exit(status: int) -> str:
    return f"signal {-status}, {signal.strsignal(-status)}" if status < 0 else f"status {status}"


class Isolated:
    """Calls the function that `make` returns. `make`, the arguments and the results are pickled.

    A call that crashes two processes, or outlasts `seconds`, raises BadInputError.
    """

    def __init__(self, make: Callable[[], Callable[..., Any]], seconds: float) -> None:
        self._make = make
        self._seconds = seconds
        self._child: Child | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def start(self) -> Child:
        if self._child is None:
            self._child = Child(__name__)
            try:
                self._child.connection.send((self._make, self._seconds))
                _unwrap(self._child.connection.recv())
            except (EOFError, OSError):
                how = describe_exit(self._stop())
                raise JobError(f"a worker died ({how}) before its first input.") from None
            except BaseException:
                self._stop()  # It has no function to call.
                raise
        return self._child

    def __call__(self, label: str, *arguments: Any) -> Any:
        """`label` names the input in errors that are not its fault."""
        for _ in range(2):  # An earlier input may have harmed the first process.
            child = self.start()
            with suppress(EOFError, OSError):
                child.connection.send(arguments)
                if not child.connection.poll(self._seconds):
                    raise self._give_up(child, label)
                return _unwrap(child.connection.recv())
            # Its pipe can close before it has ended, and killing it would hide why it did.
            with suppress(subprocess.TimeoutExpired):
                child.process.wait(self._seconds)
            status = self._stop()
        if -status in _NOT_THE_INPUTS_FAULT:
            raise JobError(
                f"two workers died ({describe_exit(status)}) on {label}.\nIf memory ran out, run "
                "the command again with fewer --workers; finished shards are kept."
            )
        raise BadInputError(f"it crashes its decoder ({describe_exit(status)})")

    def _give_up(self, child: Child, label: str) -> ShardprepError:
        state = ""
        with suppress(OSError):
            state = Path(f"/proc/{child.process.pid}/stat").read_text().rpartition(") ")[2][:1]
        self._stop()
        if state == "D":
            return StorageError(
                f"{label} cannot be read: its disk has not answered for {self._seconds:g} s.\n"
                "Once it does, run the same command again; finished shards are kept."
            )
        return BadInputError(
            f"its decoder had not finished after {self._seconds:g} s; --input-timeout allows more"
        )

    def _stop(self) -> int:
        child, self._child = self._child, None
        return child.stop() if child else 0


def _unwrap(outcome: tuple[Any, Exception | None]) -> Any:
    result, error = outcome
    if error:
        raise error
    return result


def serve(descriptor: int) -> None:
    connection, parent = Connection(descriptor), os.getppid()
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    with suppress(EOFError, ConnectionError):
        make, seconds = pickle.loads(connection.recv_bytes())
        function, error = _attempt(make)
        connection.send((None, error))
        while True:
            arguments = connection.recv()
            # For a parent that has died while a decoder holds the GIL.
            signal.setitimer(signal.ITIMER_REAL, 2 * seconds + 1)
            connection.send(_attempt(function, *arguments))
            signal.setitimer(signal.ITIMER_REAL, 0)


def _attempt(function: Callable[..., Any], *arguments: Any) -> tuple[Any, Exception | None]:
    try:
        return function(*arguments), None
    except ShardprepError as error:
        return None, error
    except Exception as error:
        fault = JobError(f"the recipe failed with {type(error).__name__}: {error}")
        fault.add_note(traceback.format_exc())
        return None, fault


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        threading.Event().wait(0.5)
    os._exit(0)


Result = TypeVar("Result")

_for_good = ExitStack()


class ScanLimits(Protocol):
    input_timeout: float


class Guarded(Generic[Result]):
    """A scan's decoder, which runs in one further process that starts when it is first needed.

    Any thread may call it. A call that crashes or outlasts `--input-timeout` is a BadInputError.
    """

    def __init__(self, function: Callable[..., Result], survey: ScanLimits) -> None:
        self._isolated = Isolated(partial(_ready, function, options_in_use()), survey.input_timeout)
        self._lock = threading.Lock()
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        if self._lock.acquire(blocking=False):  # Otherwise the thread that has it does this.
            self._isolated.__exit__()
            self._lock.release()

    def __call__(self, label: str, *arguments: Any) -> Result:
        """`label` names the input in errors that are not its fault."""
        try:
            with self._lock:
                if self._closed:
                    raise JobError(f"the scan has ended before {label}.")
                result: Result = self._isolated(label, *arguments)
                return result
        finally:
            if self._closed:
                self.__exit__()


def _ready(function: Callable[..., Any], options: storage.RemoteOptions | None) -> Any:
    _for_good.enter_context(storage.use_options(options))
    return function
