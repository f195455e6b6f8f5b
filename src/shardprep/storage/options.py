"""How to reach remote storage, and how long to keep trying."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from shardprep.errors import OptionError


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
