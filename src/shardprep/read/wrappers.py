"""A loader inside a `DataLoader`, which would copy it into workers or share it out again."""

import traceback

import torch.utils.data

from shardprep.errors import OptionError


def is_spare_worker() -> bool:
    """Each worker has a copy of the loader. The first yields every batch, and so has the state."""
    worker = torch.utils.data.get_worker_info()
    return worker is not None and worker.id > 0


def refuse_second_sharing(world_size: int) -> None:
    """Accelerate would keep one rank's batches and drop the rest, and tells no one that it does."""
    callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    if world_size > 1 and "accelerate.data_loader" in callers:
        raise OptionError(
            "this loader has one rank's share already, and Accelerate would share that out again.\n"
            "Loop over the loader itself, with device=accelerator.device, and pass it to "
            "accelerator.register_for_checkpointing."
        )
