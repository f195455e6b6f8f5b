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
    Integers are levels from 0 to 255. Booleans are black and white, and so are integers other
    than uint8 if all are 0 or 1.
    """
    tensor = torch.as_tensor(values).detach().cpu()
    tensor = tensor[0] if tensor.ndim == 4 and len(tensor) == 1 else tensor
    tensor = tensor[None] if tensor.ndim == 2 else tensor
    if tensor.ndim != 3 or len(tensor) not in (1, 3, 4) or not tensor.numel():
        raise OptionError(
            f"an image has 1, 3 or 4 channels first, not the shape {tuple(tensor.shape)}."
        )
    if tensor.dtype != torch.uint8:
        tensor = _levels(tensor)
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


def _levels(tensor: torch.Tensor) -> torch.Tensor:
    if not (tensor.is_floating_point() or tensor.is_complex()):
        # torch cannot compare its wider unsigned types.
        least, most = int(tensor.numpy().min()), int(tensor.numpy().max())
        if least < 0 or most > 255:
            raise OptionError(
                f"an image's integers are levels from 0 to 255, not from {least} to {most}.\n"
                "Scale them to that range, or to floats from 0 to 1."
            )
        if most > 1:
            return tensor.to(torch.uint8)
    return tensor.float().nan_to_num().clamp(0, 1).mul(255).round().to(torch.uint8)
