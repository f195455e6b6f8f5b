"""Which rank this process is."""

import ctypes
import multiprocessing.context
import os
import traceback
import warnings
import weakref
from typing import Any

import torch.distributed
import torch.utils.data

from shardprep.errors import OptionError
from shardprep.interface.options import whole_number
from shardprep.read.state import LoaderState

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


_PREPARED = "DataLoaderShard.", "DataLoaderDispatcher."


def in_worker() -> bool:
    return torch.utils.data.get_worker_info() is not None


def is_spare_worker() -> bool:
    """Each worker has a copy of the loader. The first yields every batch, and so has the state."""
    worker = torch.utils.data.get_worker_info()
    return worker is not None and worker.id > 0


def _callers(module: str) -> dict[str, Any]:
    """The frames of a module on the stack, by name. Trainers give no other sign of themselves."""
    return {
        frame.f_code.co_qualname: frame
        for frame, _ in traceback.walk_stack(None)
        if frame.f_globals.get("__name__", "").endswith(module)
    }


def in_lightning_fit() -> bool:
    return "_FitLoop.setup_data" in _callers(".loops.fit_loop")


def in_accelerate() -> bool:
    """Whether a DataLoader that Accelerate has prepared is calling."""
    return any(name.startswith(_PREPARED) for name in _callers("accelerate.data_loader"))


def in_accelerate_loop() -> bool:
    return any(f"{name}__iter__" in _callers("accelerate.data_loader") for name in _PREPARED)


def accelerate_sharing() -> str:
    """How Accelerate is sharing out the caller's batches among processes, if it is."""
    for name, frame in _callers("accelerate.data_loader").items():
        if name.startswith("IterableDatasetShard."):
            return "shard" if frame.f_locals["self"].num_processes > 1 else ""
        if name.startswith("DataLoaderDispatcher."):
            # The dispatcher may start workers before it has its own copy of this state.
            return "dispatch" if frame.f_globals["PartialState"]().num_processes > 1 else ""
    return ""


def refuse_lossy_sharing(world_size: int, uneven: bool, inherited: str) -> None:
    """Accelerate would drop samples, and tells no one that it does."""
    sharing = inherited or accelerate_sharing()
    if (sharing and world_size > 1) or (sharing == "dispatch" and uneven):
        fault = (
            "this loader has one rank's share already, and Accelerate would share that out again"
            if world_size > 1
            else "this loader's batches vary in size, and Accelerate drops what does not divide"
        )
        raise OptionError(
            f"{fault}.\nLoop over the loader itself, with device=accelerator.device and no "
            "world_size, and pass it to accelerator.register_for_checkpointing."
        )


class _Board(ctypes.Structure):
    # Each side writes its own fields, since a worker that reads ahead can outlast its loop.
    _fields_ = (
        ("moves", ctypes.c_int64),
        ("moved_to", ctypes.c_int64),
        ("restored_by", ctypes.c_int64),
        ("reported_after", ctypes.c_int64),
        ("reported", ctypes.c_int64),
    )


class WorkerLink:
    """Carries the epoch between a loader and its copies in workers, through shared memory.

    Without it, new workers would replay the original's epoch, and persistent ones would never
    hear of `set_epoch`.
    """

    def __init__(self, board: Any = None, moves: int = 0, sharing: str = "") -> None:
        self._board, self._moves = board, moves
        self._owner: int | None = None
        self._said: tuple[int, int] | None = None
        self.sharing = sharing
        """How Accelerate was sharing out batches when it spawned this process."""
        _LINKS.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        if multiprocessing.context.get_spawning_popen() is None:
            return WorkerLink, ()
        self.open()
        return WorkerLink, (self._board, self._moves, accelerate_sharing())

    def open(self) -> None:
        # Ranks that were forked or spawned from one loader each need a board of their own.
        if self._owner != os.getpid() and not in_worker():
            self._board = multiprocessing.RawValue(_Board, 0, 0, 0, -1, 0)
            self._owner, self._moves = os.getpid(), 0

    def announce(self, state: LoaderState, restored: bool = False) -> None:
        """From the original: the next loop is to start here."""
        if self._owner == os.getpid():
            self._moves += 1
            if restored or not state.legs:
                self._board.restored_by = self._moves if state.legs else 0
            self._board.moved_to, self._board.moves = state.epoch, self._moves

    def announced(self) -> int | None:
        """In a worker: the epoch that the original has moved to, if that is news."""
        if not self._board or not in_worker() or self._board.moves == self._moves:
            return None
        if self._board.restored_by > self._moves:  # The board has no room for a place in an epoch.
            raise OptionError(
                "a state was loaded after the DataLoader's persistent workers had started.\n"
                "Load it before the first loop, or make a new DataLoader."
            )
        self._moves = self._board.moves
        return int(self._board.moved_to)

    def report(self, epoch: int) -> None:
        """From a worker: the epoch of the next loop."""
        # Saying it again could overwrite the report of the worker that has replaced this one.
        is_news = self._said != (epoch, self._moves)
        if self._board and in_worker() and not is_spare_worker() and is_news:
            self._board.reported, self._board.reported_after = self._said = epoch, self._moves

    def reported(self) -> int | None:
        """The epoch that another copy has reached, if one has read since the original moved."""
        linked = self._board and (in_worker() or self._owner == os.getpid())
        if linked and not self._said and self._board.reported_after == self._moves:
            return int(self._board.reported)
        return None


def _open_links() -> None:
    for link in list(_LINKS):
        link.open()


_LINKS: weakref.WeakSet[WorkerLink] = weakref.WeakSet()
os.register_at_fork(before=_open_links)
