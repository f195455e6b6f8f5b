"""What the rest of the package may ask of a place that holds files."""

import math
import posixpath
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Protocol

from shardprep.errors import OptionError, StorageError


class Sink(Protocol):
    """A file that is being written."""

    def write(self, data: bytes | memoryview, /) -> object: ...


class OpenFile(ABC):
    """A file open for ranged reads, from any thread. Dropping the last reference closes it."""

    descriptor: int | None = None
    """The operating system's, if it has one."""

    @abstractmethod
    def read_into(self, offset: int, buffer: memoryview) -> int:
        """Fill `buffer` and return the bytes read, which are fewer only where the file ends."""

    def read(self, offset: int, size: int) -> bytes:
        buffer = memoryview(bytearray(size))
        return bytes(buffer[: self.read_into(offset, buffer)])


class Folder(ABC):
    """A place that holds files. Names are relative, and use `/`."""

    remote: ClassVar[bool] = False

    @abstractmethod
    def label(self, name: str = "") -> str:
        """The folder, or a file in it, as the user wrote it but for credentials; for messages."""

    @abstractmethod
    def address(self, name: str) -> str:
        """A path or URL by which other libraries can open the file."""

    @abstractmethod
    def open(self, name: str) -> OpenFile: ...

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    @abstractmethod
    def size(self, name: str) -> int | None:
        """The file's bytes, or None if there is no such file."""

    @abstractmethod
    def names(self, inside: str = "") -> list[str]:
        """What the folder or a subfolder holds, sorted; nothing if it does not exist."""

    def sizes(self, inside: str = "") -> dict[str, int]:
        """The same for its files alone, with their bytes."""
        found = ((name, self.size(posixpath.join(inside, name))) for name in self.names(inside))
        return {name: size for name, size in found if size is not None}

    @abstractmethod
    def create(self, name: str) -> AbstractContextManager[Sink]:
        """Write a file that appears under `name` whole and durable, or not at all."""

    @abstractmethod
    def remove(self, name: str) -> None:
        """It is no fault if there is no such file."""

    def write(self, name: str, data: bytes) -> None:
        with self.create(name) as sink:
            sink.write(data)

    def read_range(
        self, name: str, start: int, stop: int, cancelled: threading.Event | None = None
    ) -> bytes:
        """Bytes `start` to `stop`, fewer only where the file ends.

        Setting `cancelled` makes the call raise StorageError, even if a server has stalled.
        """
        if cancelled and cancelled.is_set():
            raise StorageError(f"reading {self.label(name)} was cancelled.")
        return self.open(name).read(start, max(stop - start, 0))

    def has(self, name: str) -> bool:
        return self.size(name) is not None


def is_number(value: object, kind: type = Real) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


@dataclass(frozen=True)
class RemoteOptions:
    """`storage_options` go to fsspec. A request gets `timeout` seconds and `retries` retries."""

    storage_options: Mapping[str, Any] | None = field(default=None, repr=False, hash=False)
    timeout: float = 60.0
    retries: int = 6

    def __post_init__(self) -> None:
        given = self.storage_options
        if given is not None:
            if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in given):
                raise OptionError(  # Without the value, which may hold a secret.
                    "storage_options must be a dict with text keys, such as {'anon': True}."
                )
            object.__setattr__(self, "storage_options", dict(given))  # Not every mapping pickles.
        if not is_number(self.timeout) or not 0 < self.timeout < math.inf:
            raise OptionError(f"timeout must be a number of seconds above 0, not {self.timeout!r}.")
        if not is_number(self.retries, Integral) or self.retries < 0:
            raise OptionError(f"retries must be a whole number, 0 or more, not {self.retries!r}.")


class FileStat(NamedTuple):
    size: int
    modified_ns: int
    """At a URL it is in whole seconds, or 0 if the server does not tell."""
    is_folder: bool = False


FOLDER = FileStat(0, 0, True)
