"""Tell images and PDFs from other files, by name and by content, without importing a decoder."""

import os
import re

from shardprep.errors import BadInputError

# Pillow's names. It knows more, but one runs Ghostscript and others mistake text for pixels.
# TGA has no signature, so it comes last.
PILLOW_FORMATS = (
    *("PNG", "GIF", "BMP", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000"),
    *("ICO", "PSD", "QOI", "DDS", "PCX", "SGI", "SUN", "TGA"),
)

_IMAGE_EXTENSION = re.compile(
    r"\.(jpe?g|jpe|jfif|pjpeg|mpo|a?png|gif|bmp|p[bgpn]m|tiff?|webp|avifs?|hei[cf]s?|hif"
    r"|jp[2fx]|j2[ck]|ico|psd|qoi|dds|pcx|sgi|ras|tga)"
)
_SIDECAR_EXTENSION = re.compile(
    r"\.(txt|text|caption|md|rst|log|jsonl?|ndjson|[ct]sv|xml|xmp|aae|html?|ya?ml|toml|ini|cfg"
    r"|db|sqlite3?|parquet|np[yz]|pkl|pth?|h5|py|ipynb|sh|pdf|svg|e?ps|zip|tar|t?gz|cls"
    r"|md5|sha256|wav|flac|mp[34]|mov|avi|mkv|webm"
    # Video thumbnails and camera raw files begin as JPEG or TIFF, but are not the photograph.
    r"|thm|cr2|nef|arw|dng)"
)

_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "GIF": rb"GIF8[79]a",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "WebP": rb"RIFF.{4}WEBP",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "PNM": rb"P[1-6]\s+(#|\d+\s+\d+\s)",
    "JPEG 2000": rb"\0\0\0\x0cjP  \r\n|\xff\x4f\xff\x51",
    "AVIF": rb".{4}ftyp(.{4}){0,8}avi[fs]",
    "HEIF": rb".{4}ftyp(.{4}){0,8}(hei[cxms]|hev[cxms])",
    "PSD": rb"8BPS\0\x01",
    "QOI": rb"qoif\0",
}
_SIGNATURE_BYTES = 64
# TGA has none, but its kind of palette, kind of image and depth can each have few values.
_TGA_HEADER = re.compile(rb".[\0\x01][\x01-\x03\x09-\x0b].{13}[\x01\x08\x10\x18\x20]", re.DOTALL)
# Viewers accept a PDF whose signature starts anywhere in the first 1024 bytes.
HEAD_BYTES = 1032


def format_of(data: bytes) -> str | None:
    """Name the image format whose signature starts `data`, if there is one."""
    head = data[:_SIGNATURE_BYTES]
    for name, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return name
    return None


def is_pdf(data: bytes) -> bool:
    """Tell whether `data` starts as a PDF file does."""
    head = data[:HEAD_BYTES]
    return re.search(rb"%PDF-\d", head) is not None and format_of(head) is None


def why_unreadable(data: bytes) -> str:
    """Return the reason to give if `data` cannot be decoded."""
    if not data:
        return "the file is empty"
    if name := format_of(data):
        return f"the {name} data is truncated or damaged"
    head = data[:512].removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if head.startswith(b"<") and re.search(rb"<(!doctype html|html|head|body)", head):
        return "the file is an HTML page, not an image"
    if head.startswith(b"version https://git-lfs"):
        return "the file is a Git LFS pointer, not an image; run `git lfs pull`"
    return "the file is not an image in a supported format"


def check_head(head: bytes, pdfs: bool) -> None:
    """Reject a file that no decoder would take, by its first bytes and for the same reason."""
    if not starts_as_input(head, pdfs) and not _pillow_may_open(head):
        raise BadInputError(why_unreadable(head))


def _pillow_may_open(head: bytes) -> bool:
    from PIL import Image  # A scan of ordinary files does without it.

    Image.init()
    tests = (Image.OPEN[name][1] for name in PILLOW_FORMATS if name in Image.OPEN)
    lenient = head.startswith(b"\xff\xd8") or _TGA_HEADER.match(head)
    return bool(lenient) or any(accepts(head) for accepts in tests if accepts)


def wanted_by_name(name: str, pdfs: bool) -> bool | None:
    """Tell by its extension whether a file is an input. None means that only content can."""
    extension = os.path.splitext(name)[1].lower()
    if _IMAGE_EXTENSION.fullmatch(extension) or (pdfs and extension == ".pdf"):
        return True
    return False if _SIDECAR_EXTENSION.fullmatch(extension) else None


def starts_as_input(head: bytes, pdfs: bool) -> bool:
    """Tell whether a file starts with an image's signature or, with `pdfs`, a PDF's."""
    return format_of(head) is not None or (pdfs and is_pdf(head))
