"""Calling a decoder from a scan, whose own process must outlive a crash or a hang."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, Generic, Self, TypeVar

from shardprep import storage
from shardprep.errors import JobError
from shardprep.interface import Survey
from shardprep.isolation import Isolated
from shardprep.storage.sources import options_in_use

Result = TypeVar("Result")

_for_good = ExitStack()


class Guarded(Generic[Result]):
    """A function that runs in one further process, which starts when it is first needed.

    Any thread may call it. A call that crashes or outlasts `--input-timeout` is a BadInputError.
    """

    def __init__(self, function: Callable[..., Result], survey: Survey) -> None:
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
