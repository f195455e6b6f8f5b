"""The options that every recipe shares."""

import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Literal, get_args

from shardprep.errors import OptionError
from shardprep.format.compression import Compression
from shardprep.interface import Recipe
from shardprep.interface.options import one_of, parse_size, whole_number
from shardprep.storage import RemoteOptions
from shardprep.storage.options import is_number
from shardprep.write import cgroups
from shardprep.write.parts import Part, parse_part

OnError = Literal["skip", "fail"]
Engine = Literal["local", "ray"]

INPUT_TIMEOUT = 600.0

_REJECTS = re.compile(r"([0-9]{1,15})|([0-9]{1,3}(?:\.[0-9]+)?)\s*%")
_FEWEST_INPUTS_TO_JUDGE = 100
_BYTES_PER_PROCESS = 500 * 10**6


@dataclass(frozen=True, kw_only=True)
class Settings:
    workers: int | None = None
    shard_size: int | str | None = None
    compress: Compression = "none"
    on_error: OnError = "skip"
    overwrite: bool = False
    limit: int | None = None
    max_rejects: int | str | None = None
    input_timeout: float = INPUT_TIMEOUT
    append: bool = False
    part: str | tuple[int, int] | None = None
    engine: Engine = "local"
    ray_address: str | None = None
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        one_of("--compress", self.compress, get_args(Compression))
        one_of("--on-error", self.on_error, get_args(OnError))
        if self.limit is not None:
            # A plain int, because the plan stores it as JSON.
            object.__setattr__(self, "limit", whole_number("--limit", self.limit, 1))
        one_of("--engine", self.engine, get_args(Engine))
        if self.append and self.overwrite:
            raise OptionError("give --append or --overwrite, not both.")
        if self.ray_address and self.engine != "ray":
            raise OptionError("--ray-address needs --engine ray.")
        if not is_number(self.input_timeout) or not 0 < self.input_timeout < 10**6:
            raise OptionError(
                f"--input-timeout must be above 0 and below a million, not {self.input_timeout!r}."
            )
        self.own_part()
        self.remote_options()
        self.worker_count()
        self.shard_bytes()
        allowed = self.allowed_rejections(0)
        if not isinstance(self.max_rejects, str | None):
            object.__setattr__(self, "max_rejects", allowed)  # A part's receipt is JSON too.

    def seconds_per_input(self, recipe: Recipe) -> float | None:
        return None if recipe.numbered else self.input_timeout + recipe.seconds_of_waiting

    def own_part(self) -> Part | None:
        return None if self.part is None else parse_part(self.part)

    def remote_options(self) -> RemoteOptions:
        return RemoteOptions(self.storage_options)

    def worker_count(self) -> int:
        if self.workers is None:
            return _default_workers()
        return whole_number("--workers", self.workers, 1)

    def shard_bytes(self) -> int | None:
        return None if self.shard_size is None else parse_size("--shard-size", self.shard_size)

    def allowed_rejections(self, inputs: int) -> int:
        if self.max_rejects is None:
            return inputs // 2 if inputs >= _FEWEST_INPUTS_TO_JUDGE else inputs
        match = _REJECTS.fullmatch(str(self.max_rejects).strip())
        if not match:
            raise OptionError(
                f"--max-rejects must be a count or a share such as 5%, not {self.max_rejects!r}."
            )
        return int(match[1]) if match[1] else inputs * Fraction(match[2]) // 100


def _default_workers() -> int:
    """Return one for each core that this process may use, or as many as its memory limit fits."""
    cores = os.cpu_count() or 1
    with suppress(AttributeError):
        cores = len(os.sched_getaffinity(0))
    cores = math.ceil(min(cores, cgroups.cpu_limit()))
    fitting = cgroups.memory_limit() / _BYTES_PER_PROCESS - 1  # The driver takes one share.
    return max(1, int(min(cores, fitting)))
