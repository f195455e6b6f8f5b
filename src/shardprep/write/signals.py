"""What happens when a scheduler, `kill`, Ctrl-C or a closed terminal ends the process."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _Terminated(BaseException):
    pass


@contextmanager
def unwind_on_termination() -> Iterator[None]:
    """Let SIGTERM and SIGHUP unwind the block, as Ctrl-C does, before they end the process.

    A signal that the program handles or ignores is left to it.
    """
    owner, received = os.getpid(), list[int]()

    def end(number: int) -> None:
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        sys.exit(128 + number)  # A container's first process outlives its own signal.

    def unwind(number: int, _: object) -> None:
        if os.getpid() != owner:  # A fork has this handler too, but the files are not its own.
            end(number)
        if not received:  # `timeout` signals twice, and the second must not stop the cleanup.
            received.append(number)
            raise _Terminated

    may_handle = threading.current_thread() is threading.main_thread()
    numbers = [
        number
        for number in (signal.SIGTERM, signal.SIGHUP)
        if may_handle and signal.getsignal(number) is signal.SIG_DFL
    ]
    try:
        for number in numbers:
            signal.signal(number, unwind)
        yield
    finally:
        for number in numbers:
            if signal.getsignal(number) is unwind:
                signal.signal(number, signal.SIG_DFL)
        if received:
            end(received[0])


@contextmanager
def defer_signals() -> Iterator[None]:
    """Hold back Ctrl-C, SIGTERM and SIGHUP until the block ends, and then deliver them."""
    received: list[int] = []
    try:
        handlers = {
            number: signal.signal(number, lambda caught, _: received.append(caught))
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        }
    except ValueError:  # Only the main thread may set handlers, and only it is interrupted.
        handlers = {}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for caught in received:
            signal.raise_signal(caught)
