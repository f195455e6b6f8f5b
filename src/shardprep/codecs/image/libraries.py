"""The image libraries: which are installed, their versions, and keeping Pillow strict and quiet."""

import importlib
import logging
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from types import ModuleType

import PIL
from PIL import Image, ImageFile, PngImagePlugin

from shardprep.codecs.image import ResizeMode
from shardprep.codecs.stderr import silenced_stderr
from shardprep.errors import BadInputError, ShardprepError

_MOST_PNG_METADATA = 64 << 20  # Once inflated. Pillow's own limit for a chunk is 1 MiB.

# Pillow's settings are global. The first thread in changes them, and the last out restores them.
_lock = threading.Lock()
_limits: list[int] = []
_undo = ExitStack()


def library_versions(resize: ResizeMode) -> dict[str, str]:
    """Return the versions of the libraries that decode and resize in this mode.

    pillow-heif is left out, so that a job which stopped for want of it can resume with it.
    """
    from importlib.metadata import version  # Slow to import, and workers never need it.

    versions = {"pillow": PIL.__version__}
    if optional("simplejpeg"):
        versions["simplejpeg"] = version("simplejpeg")
    if resize != "exact" and optional("cykooz_resizer"):
        versions["cykooz.resizer"] = version("cykooz.resizer")
    return versions


def pdf_library_versions() -> dict[str, str]:
    """Return the versions of the libraries that render PDFs, if they are installed."""
    pdfium = optional("pypdfium2")
    if pdfium is None:
        return {}
    return {"pypdfium2": str(pdfium.PYPDFIUM_INFO), "pdfium": str(pdfium.PDFIUM_INFO)}


def optional(module: str) -> ModuleType | None:
    """Import a module that a machine may have no wheel for, or return None."""
    try:
        return importlib.import_module(module)
    except ImportError:
        return None


def check_size(size: tuple[int, int], max_pixels: int) -> None:
    """Refuse an image that is empty or too large."""
    if min(size) < 1:
        raise BadInputError("the image has no pixels")
    if size[0] * size[1] > max_pixels:
        raise _too_large(size[0] * size[1], max_pixels)


@contextmanager
def strict_pillow(max_pixels: int, reason: str) -> Iterator[None]:
    """Within this block Pillow pads no truncated file, prints nothing, and fails with `reason`.

    Its own messages are not passed on: they hold memory addresses, and vary between releases.
    """
    with _lock:
        if not _limits:
            _override_settings()
        _limits.append(max_pixels)
        # Not lifted altogether, as some formats allocate before they tell their size.
        Image.MAX_IMAGE_PIXELS = max(_limits)
    try:
        yield
    except (ShardprepError, MemoryError):  # A full machine is no fault of the input.
        raise
    except Image.DecompressionBombError as error:
        pixels = re.search(r"\d+", str(error))
        raise _too_large(int(pixels[0]) if pixels else max_pixels + 1, max_pixels) from error
    except Exception as error:
        if "MAX_TEXT_" in str(error):
            reason = (
                f"the PNG has over {_MOST_PNG_METADATA >> 20} MiB of text or colour profile; "
                "save it without its metadata"
            )
        raise BadInputError(reason) from error
    finally:
        with _lock:
            _limits.remove(max_pixels)
            if not _limits:
                _undo.close()


def _too_large(pixels: int, max_pixels: int) -> BadInputError:
    return BadInputError(
        f"the image has {pixels:,} pixels, over the limit of {max_pixels:,}; "
        "raise --max-pixels to accept it"
    )


def _override_settings() -> None:
    """Change Pillow's global settings, and note in `_undo` how to restore them."""
    _undo.callback(setattr, Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
    _undo.callback(setattr, ImageFile, "LOAD_TRUNCATED_IMAGES", ImageFile.LOAD_TRUNCATED_IMAGES)
    ImageFile.LOAD_TRUNCATED_IMAGES = False
    for name in ("MAX_TEXT_CHUNK", "MAX_TEXT_MEMORY"):
        _undo.callback(setattr, PngImagePlugin, name, getattr(PngImagePlugin, name))
        setattr(PngImagePlugin, name, _MOST_PNG_METADATA)

    _undo.enter_context(warnings.catch_warnings())
    warnings.filterwarnings("ignore", module=r"PIL\.|pillow_heif|shardprep\.codecs\.image")

    # With no handler at all, logging would print Pillow's errors.
    logger, handler = logging.getLogger("PIL"), logging.NullHandler()
    logger.addHandler(handler)
    _undo.callback(logger.removeHandler, handler)


def load_quietly(image: Image.Image) -> None:
    """Decode an opened image. libtiff prints its errors from C, so it is silenced meanwhile."""
    with silenced_stderr() if image.format == "TIFF" else nullcontext():
        image.load()
