"""Moving batches to a device: pinned in the background, copied as uint8, normalised there."""

from collections.abc import Callable
from typing import Any

import torch

from shardprep.errors import OptionError

Device = str | int | torch.device


def find_device(device: Device | None) -> torch.device | None:
    """None for the CPU, where batches are made in any case."""
    try:
        found = None if device is None else torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise OptionError(f"device must be one of torch's, such as 'cuda': {error}") from error
    if found is not None and found.type == "cuda" and not torch.cuda.is_available():
        raise OptionError(f"device={device!r} needs a GPU, and torch finds none.")
    return None if found is None or found.type == "cpu" else found


class Transfer:
    """Make it on the loop's thread, whose current GPU is the one that `cuda` means."""

    def __init__(self, device: torch.device, normalize: Callable[[Any], Any] | None) -> None:
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", torch.cuda.current_device())
        self._device = device
        self._normalize = normalize
        self._pins = device.type == "cuda"

    def pin(self, batch: Any) -> Any:
        if not self._pins:
            return batch
        with torch.cuda.device(self._device):  # Or every rank would also start up the first GPU.
            return map_tensors(torch.Tensor.pin_memory, batch)

    def __call__(self, batch: Any) -> Any:
        # Only pinned memory, which torch keeps until the copy is done, may be copied lazily.
        batch = map_tensors(lambda tensor: tensor.to(self._device, non_blocking=self._pins), batch)
        return self._normalize(batch) if self._normalize else batch


def map_tensors(change: Callable[[torch.Tensor], torch.Tensor], batch: Any) -> Any:
    if isinstance(batch, torch.Tensor):
        return change(batch)
    if isinstance(batch, dict):
        return {name: map_tensors(change, value) for name, value in batch.items()}
    if isinstance(batch, list | tuple):
        items = [map_tensors(change, item) for item in batch]
        return getattr(batch, "_make", type(batch))(items)
    return batch
