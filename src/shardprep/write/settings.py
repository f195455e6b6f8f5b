"""The options that every recipe shares."""

import math
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from shardprep.errors import OptionError
from shardprep.format.compression import Compression
from shardprep.interface.options import one_of, parse_size, whole_number

OnError = Literal["skip", "fail"]

_REJECTS = re.compile(r"([0-9]{1,15})|([0-9]{1,3}(?:\.[0-9]+)?)\s*%")
_FEWEST_INPUTS_TO_JUDGE = 100


@dataclass(frozen=True, kw_only=True)
class Settings:
    workers: int | None = None
    shard_size: int | str | None = None
    compress: Compression = "none"
    on_error: OnError = "skip"
    overwrite: bool = False
    limit: int | None = None
    max_rejects: int | str | None = None

    def __post_init__(self) -> None:
        one_of("--compress", self.compress, get_args(Compression))
        one_of("--on-error", self.on_error, get_args(OnError))
        if self.limit is not None:
            # A plain int, because the plan stores it as JSON.
            object.__setattr__(self, "limit", whole_number("--limit", self.limit, 1))
        self.worker_count()
        self.shard_bytes()
        self.allowed_rejections(0)

    def worker_count(self) -> int:
        if self.workers is None:
            return usable_cores()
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
        return int(match[1]) if match[1] else math.floor(inputs * float(match[2]) / 100)


def usable_cores() -> int:
    """The cores that this process may use, within its affinity mask and its container's quota."""
    cores = os.cpu_count() or 1
    with suppress(AttributeError):
        cores = len(os.sched_getaffinity(0))
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores
