"""A loader inside a `DataLoader` or a trainer, which copies it, reads ahead or shares it out."""

import traceback
from typing import Any

import torch.utils.data

from shardprep.errors import OptionError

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
