"""`shardprep.write_image`."""

import io
import os
from typing import Any

import torch
from PIL import Image

from shardprep.errors import OptionError, StorageError
from shardprep.storage import Location, disk_path


def write_image(values: Any, path: Location) -> None:
    """Save a (channels, height, width) tensor, or a batch of one, in the extension's format.

    Floats are clamped to [0, 1] and rounded, so that a sample comes back as the bytes it was.
    """
    tensor = torch.as_tensor(values).detach().cpu()
    tensor = tensor[0] if tensor.ndim == 4 and len(tensor) == 1 else tensor
    tensor = tensor[None] if tensor.ndim == 2 else tensor
    if tensor.ndim != 3 or len(tensor) not in (1, 3, 4) or not tensor.numel():
        raise OptionError(
            f"an image has 1, 3 or 4 channels first, not the shape {tuple(tensor.shape)}."
        )
    if tensor.dtype != torch.uint8:
        tensor = tensor.float().nan_to_num().clamp(0, 1).mul(255).round().to(torch.uint8)
    name, encoded = disk_path("an image's path", path), io.BytesIO()
    image = Image.fromarray(tensor.permute(1, 2, 0).squeeze(2).numpy())
    try:
        image.save(encoded, Image.registered_extensions()[os.path.splitext(name)[1].lower()])
    except (KeyError, OSError, ValueError) as error:
        raise OptionError(f"{name}: that format cannot hold this image.\nUse .png.") from error
    try:
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
        with open(name, "wb") as file:
            file.write(encoded.getvalue())
    except OSError as error:
        raise StorageError(f"{name}: {error.strerror}.\nCheck the path and the disk.") from error
