"""The JPEG files that image benchmarks run on, and the cost of only decoding them."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import simplejpeg

from scripts.bench.timing import Trial
from scripts.corpora.photos import SIZE, repeat_photos, write_photos

# Each synthetic photo is copied this many times, as drawing one takes far longer than using it.
_COPIES = 10


def gather_photos(own: Path | None, count: int, folder: Path) -> tuple[list[Path], str]:
    """`count` files in `folder`, from the user's photos or synthetic ones, and what they are."""
    if own is None:
        originals = write_photos(folder.with_name("originals"), -(-count // _COPIES))
        kind = f"synthetic {SIZE[0]}x{SIZE[1]} photos"
    else:
        originals = list(itertools.islice(filter(_decodes, sorted(own.rglob("*"))), count))
        kind = f"photos from {own}"
        if not originals:
            raise SystemExit(f"error: {own} holds no readable JPEG.\nGive a folder of photos.")
    paths = repeat_photos(originals, folder, count)
    size = np.mean([path.stat().st_size for path in paths]) / 1000
    return paths, f"{count:,} files, copies of {len(originals):,} {kind}, {size:,.0f} kB on average"


def decoding_trial(paths: Sequence[Path]) -> Trial:
    """Read and decode each file into reused memory, with the settings that give Pillow's pixels."""
    headers = (simplejpeg.decode_jpeg_header(path.read_bytes()) for path in paths)
    memory = np.ones(max(4 * height * width for height, width, *_ in headers), np.uint8)

    def decode() -> None:
        for path in paths:
            data = path.read_bytes()
            simplejpeg.decode_jpeg(data, "RGB", fastdct=False, fastupsample=False, buffer=memory)

    return Trial("JPEG decoding alone", decode, len(paths))


def _decodes(path: Path) -> bool:
    if path.suffix.lower() not in (".jpg", ".jpeg"):
        return False
    try:
        simplejpeg.decode_jpeg(path.read_bytes())
    except (OSError, ValueError):
        return False
    return True
