"""Name the libraries that shape the pixels, so that a dataset can record them."""

import PIL

from shardprep.media.images.optional import optional
from shardprep.media.resize_mode import ResizeMode


def library_versions(resize: ResizeMode) -> dict[str, str]:
    """The versions of the libraries that decode and resize in this mode, by package name.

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
    """The versions of the libraries that render PDF pages, or nothing without the extra."""
    pdfium = optional("pypdfium2")
    if pdfium is None:
        return {}
    return {"pypdfium2": str(pdfium.PYPDFIUM_INFO), "pdfium": str(pdfium.PDFIUM_INFO)}
