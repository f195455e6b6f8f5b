"""The kinds of sample that the reader is measured on: large ones, and tiny ones in blocks."""

import functools
import shutil
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from scripts.bench.baselines.triples import load_tokenizer
from scripts.bench.timing import run_command
from scripts.commands import prep
from scripts.corpora.frames import DISTINCT, repeat_frames, write_frames
from scripts.corpora.photos import repeat_photos, write_photos
from scripts.corpora.triples import Author, stream_triples

_QUICK_SHARE = 0.1
_DISTINCT_PHOTOS = 8


class Kind(NamedTuple):
    recipe: str
    write: Callable[[Path, int], Path]
    """Fills a folder with that many inputs, and returns what `prep` is given."""
    inputs: int
    """Enough for a dataset of several windows, or a few hundred MB."""
    batch_size: int
    large_batch_size: int

    def prepare(self, inputs: int, dataset: Path, *options: object) -> Path:
        folder = dataset.with_name(f"{dataset.name}-inputs")
        folder.mkdir(parents=True)
        source = self.write(folder, max(1, inputs))
        run_command(prep(self.recipe, source, "--on-error", "fail", *options, "-o", dataset))
        shutil.rmtree(folder)
        return dataset

    def prepare_usual(self, options: Namespace, scratch: Path) -> Path:
        return self.prepare(round(share_of(options) * self.inputs), scratch / self.recipe)


def share_of(options: Namespace) -> float:
    return options.scale * (_QUICK_SHARE if options.quick else 1)


def _photos(folder: Path, count: int) -> Path:
    repeat_photos(write_photos(folder / "originals", _DISTINCT_PHOTOS), folder / "photos", count)
    return folder / "photos"


def _frames(folder: Path, count: int) -> Path:
    write_frames(folder / "originals", DISTINCT, (512, 512))
    return repeat_frames(folder / "originals", folder / "frames", count)


def _triples(folder: Path, count: int) -> Path:
    stream_triples(_author(), folder / "triples.tsv", count)
    return folder / "triples.tsv"


@functools.cache
def _author() -> Author:
    return Author(load_tokenizer().get_vocab())


NAFLEX = Kind("naflex", _photos, inputs=2100, batch_size=64, large_batch_size=512)
PATCHES = Kind("patches", _frames, inputs=384, batch_size=256, large_batch_size=2048)
TRIPLES = Kind("triples", _triples, inputs=300_000, batch_size=32, large_batch_size=4096)
KINDS = (NAFLEX, PATCHES, TRIPLES)
