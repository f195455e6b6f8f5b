"""Which rank this process is."""

import os
import warnings

import torch.distributed

from shardprep.errors import OptionError
from shardprep.interface.options import whole_number

# From srun, Open MPI, and MPICH's kin. SLURM_NTASKS is also set in a batch script's one process.
_TASK_COUNTS = {
    "SLURM_STEP_NUM_TASKS": "SLURM_PROCID",
    "OMPI_COMM_WORLD_SIZE": "OMPI_COMM_WORLD_RANK",
    "PMI_SIZE": "PMI_RANK",
}


class Ranks:
    """Looked up when needed, as a loader is often made before its trainer starts the ranks."""

    def __init__(self, rank: int | None, world_size: int | None) -> None:
        self._given = rank, world_size
        if self.known:
            self.find()

    def __reduce__(self) -> tuple[type["Ranks"], tuple[int | None, int | None]]:
        # A spawned DataLoader worker has no process group to ask.
        return Ranks, self.find() if _in_a_group() else self._given

    @property
    def known(self) -> bool:
        """Not so in a process that Lightning has launched, and will tell its rank later."""
        launched = "LOCAL_RANK" in os.environ and "RANK" not in os.environ
        return self._given[0] is not None or _in_a_group() or not launched

    def find(self) -> tuple[int, int]:
        return find_rank(*self._given)

    def warn_if_tasks_repeat(self) -> None:
        """Call it as a loop starts, since a trainer may form its group after the loader is made."""
        if self._given[1] is not None or _in_a_group() or _from_environment("WORLD_SIZE"):
            return
        for count, rank in _TASK_COUNTS.items():
            if (tasks := os.environ.get(count, "")).isdecimal() and int(tasks) > 1:
                warnings.warn(
                    f"{count} is {tasks}, but there is no process group, so every task reads all "
                    "samples as rank 0 of 1. Initialise torch.distributed first, or pass rank= "
                    f"and world_size= from {rank} and {count}. If it is meant, pass world_size=1.",
                    stacklevel=3,
                )
                return


def _in_a_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def find_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """The rank and world size: as given, else torch.distributed's, else RANK and WORLD_SIZE."""
    if _in_a_group():
        rank = torch.distributed.get_rank() if rank is None and world_size != 1 else rank
        world_size = torch.distributed.get_world_size() if world_size is None else world_size
    if world_size is None:
        world_size = _from_environment("WORLD_SIZE")
    world_size = 1 if world_size is None else whole_number("world_size", world_size, 1)
    if rank is None:
        rank = 0 if world_size == 1 else _from_environment("RANK")
    if rank is None:
        # Taking it for 0 would give every process the same samples.
        raise OptionError(
            f"the world size is {world_size}, but the rank is unknown.\n"
            "Pass rank=, set RANK, or initialise torch.distributed first."
        )
    return whole_number(f"rank, in a world of {world_size},", rank, 0, world_size - 1), world_size


def _from_environment(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    if text and not text.isdecimal():
        raise OptionError(f"the environment variable {name} must be a whole number, not {text!r}.")
    return int(text) if text else None
