"""Where a page or a sheet is written, and what it may replace."""

import os
import re
import secrets
from contextlib import suppress

from shardprep.errors import OptionError, StorageError
from shardprep.showing.page import SIGNATURE
from shardprep.storage import Folder, LocalFolder, disk_path, is_url, redact

_SUFFIXES = (".html", ".htm", ".png")


def name_of(dataset: Folder) -> str:
    """Return a dataset's name without its path, which a shared page should not give away."""
    place = dataset.path if isinstance(dataset, LocalFolder) else dataset.label().partition("?")[0]
    return place.rstrip("/").rpartition("/")[2] or "dataset"


def given_file(file: str) -> str:
    """Check the file that -o names, and return its path."""
    if is_url(file) or not file.lower().endswith(_SUFFIXES):
        raise OptionError(
            f"-o must be a file on a disk that ends in .html or .png, not {redact(file)!r}."
        )
    return disk_path("-o", file)


def default_file(dataset: Folder) -> str:
    """Name a page after the dataset. It may replace only an earlier page."""
    file = (re.sub(r"[^\w.-]+", "_", name_of(dataset)).strip(".-")[:60] or "dataset") + ".html"
    here = os.path.realpath(os.curdir)
    if (
        isinstance(dataset, LocalFolder)
        and os.path.commonpath([here, dataset.path]) == dataset.path
    ):
        raise OptionError(
            "the working folder is inside the dataset, where a page does not belong.\n"
            "Run this from another folder, or name a file with -o."
        )
    if os.path.lexists(file) and not _is_our_page(file):
        raise OptionError(
            f"{file} exists, and is not a page of prep show.\n"
            f"Name another file with -o, or pass -o {file} to replace it."
        )
    return file


def _is_our_page(file: str) -> bool:
    if os.path.isfile(file) and not os.path.islink(file):
        with suppress(OSError), open(file, "rb") as page:
            return page.read(len(SIGNATURE)) == SIGNATURE.encode()
    return False


def write_whole(file: str, content: bytes) -> None:
    """Write a file atomically, so that a failure leaves any earlier one as it was."""
    path = os.path.realpath(file)
    temporary = os.path.join(os.path.dirname(path), f".{secrets.token_hex(8)}.part")
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(temporary, "xb") as sink:
            sink.write(content)
        os.replace(temporary, path)
    except OSError as error:
        raise StorageError(f"{file}: {error.strerror}.\nName another file with -o.") from error
    finally:
        with suppress(OSError):
            os.unlink(temporary)
