"""Keep the most recently used files open, and no more than a given number."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

from shardprep.errors import OptionError


class _Closable(Protocol):
    def close(self) -> None: ...


File = TypeVar("File", bound=_Closable)


class OpenFiles(Generic[File]):
    """For one thread at a time. A copy sent to another process starts with nothing open."""

    def __init__(self, open_file: Callable[[str], File], max_open: int) -> None:
        self._files: OrderedDict[str, File] = OrderedDict()
        if max_open < 1:
            raise OptionError(f"max_open must be at least 1, not {max_open}.")
        self._open_file = open_file
        self._max_open = max_open

    def get(self, path: str) -> File:
        if path not in self._files:
            if len(self._files) >= self._max_open:
                self._files.popitem(last=False)[1].close()
            self._files[path] = self._open_file(path)
        self._files.move_to_end(path)
        return self._files[path]

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()

    def __del__(self) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._open_file, self._max_open)
