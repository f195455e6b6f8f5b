"""What `--compress zstd` saves in bytes and costs in reading time, for each recipe."""

from argparse import Namespace
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import shardprep
from scripts.bench.baselines.triples import load_tokenizer
from scripts.bench.reading import loader_trial
from scripts.bench.results import Results, Row
from scripts.bench.timing import Timing, Trial, run_command, time_trials
from scripts.commands import prep
from scripts.corpora.frames import write_frames
from scripts.corpora.pages import Kind, write_pages
from scripts.corpora.photos import write_photos
from scripts.corpora.speech import write_tables, write_utterances
from scripts.corpora.triples import Author, write_triples

QUICK_SHARE = 0.25
_CODECS = ("none", "zstd")


class Case(NamedTuple):
    recipe: str
    inputs: str
    write: Callable[[Path, int], Path]
    """Makes a folder with that many inputs, and returns what `prep` is given."""
    count: int
    batch_size: int
    epochs: int
    """One epoch of so small a corpus is too short to time well."""

    @property
    def name(self) -> str:
        return f"{self.recipe}, {self.inputs}"


def _photos(folder: Path, count: int) -> Path:
    write_photos(folder, count)
    return folder


def _triples(folder: Path, count: int) -> Path:
    folder.mkdir()
    write_triples(Author(load_tokenizer().get_vocab()), folder / "triples.tsv", count)
    return folder / "triples.tsv"


def _utterances(folder: Path, count: int) -> Path:
    write_tables(folder, write_utterances(folder, count, ".wav"))
    return folder


def _pages(kind: Kind, folder: Path, count: int) -> Path:
    return write_pages(folder, count, kind)[0]


def _frames(folder: Path, count: int) -> Path:
    write_frames(folder, count, (512, 512))
    return folder


CASES = (
    Case("naflex", "photos", _photos, count=64, batch_size=64, epochs=8),
    Case("triples", "text", _triples, count=10_000, batch_size=32, epochs=3),
    Case("speech", "utterances", _utterances, count=64, batch_size=32, epochs=4),
    Case("docs", "JPEG scans", partial(_pages, "scans"), count=8, batch_size=8, epochs=5),
    Case("docs", "clean PNG pages", partial(_pages, "clean"), count=8, batch_size=8, epochs=5),
    Case("patches", "PNG frames", _frames, count=32, batch_size=32, epochs=8),
)


def run(options: Namespace, scratch: Path) -> Results:
    share = options.scale * (QUICK_SHARE if options.quick else 1)
    rows: list[Row] = []
    rates: list[Timing] = []
    corpora = []
    for number, case in enumerate(CASES):
        count = max(case.batch_size, round(share * case.count))
        datasets = _prepare(case, count, scratch / str(number))
        timings = time_trials(_trials(case, datasets), options.repeats)
        rows += _rows(case, datasets, timings)
        rates += timings.values()
        corpora.append(f"{case.name}: {count:,} in batches of {case.batch_size}")
    corpus = (
        f"Synthetic samples, all distinct ({'; '.join(corpora)}). Default options, shuffled"
        " batches. The datasets are small and the page cache is warm, so fewer bytes save no time."
    )
    return Results(corpus, "sample", rows, rates)


def _prepare(case: Case, count: int, folder: Path) -> dict[str, Path]:
    folder.mkdir()
    job = case.recipe, case.write(folder / "inputs", count), "--on-error", "fail", "--workers", 1
    datasets = {codec: folder / codec for codec in _CODECS}
    for codec, dataset in datasets.items():
        run_command(prep(*job, "--compress", codec, "-o", dataset))
    return datasets


def _trials(case: Case, datasets: Mapping[str, Path]) -> dict[str, Trial]:
    return {
        codec: loader_trial(
            f"Reading {case.name}, {codec}", dataset, case.epochs, batch_size=case.batch_size
        )
        for codec, dataset in datasets.items()
    }


def _rows(case: Case, datasets: Mapping[str, Path], timings: Mapping[str, Timing]) -> list[Row]:
    infos = {codec: shardprep.info(dataset) for codec, dataset in datasets.items()}
    size = {codec: info["bytes"] / info["samples"] for codec, info in infos.items()}
    cpu = {codec: timing.cpu for codec, timing in timings.items()}
    return [
        *(Row(f"{case.name}: size per sample, {c}", size[c], unit=" B") for c in _CODECS),
        Row(f"{case.name}: size, zstd over none", size["zstd"] / size["none"]),
        *(Row(f"{case.name}: CPU per sample, {c}", 1e6 * cpu[c], unit=" µs") for c in _CODECS),
        Row(f"{case.name}: CPU, zstd over none", cpu["zstd"] / cpu["none"]),
    ]
