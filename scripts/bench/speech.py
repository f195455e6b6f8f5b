"""`prep speech` and its loader, on 16 kHz utterances of 2 to 15 seconds."""

import shutil
from argparse import Namespace
from collections import deque
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soundfile
import torch

import shardprep
from scripts.bench.baselines.speech import Batch, OnlineSpeech
from scripts.bench.preparing import prep_trial
from scripts.bench.reading import loader_trial
from scripts.bench.results import Results, Row, Target
from scripts.bench.speech_memory import memory_rows
from scripts.bench.timing import Timing, Trial, run_command, time_trials
from scripts.commands import prep
from scripts.corpora.speech import (
    LONGEST,
    RATE,
    RECORDINGS,
    SHORTEST,
    Utterance,
    write_tables,
    write_utterances,
)

BATCH, BATCH_SECONDS = 32, 200
UTTERANCES, QUICK_UTTERANCES = 4000, 128
PADDING_UTTERANCES = 2000
# One epoch from shards is too short to time well.
EPOCHS = 3

_FORMATS = ("FLAC", "WAV")
_BY_SIZE, _BY_LENGTH = f"batches of {BATCH}", f"batches of {BATCH_SECONDS} s"
_BATCHINGS = {
    _BY_SIZE: {"batch_size": BATCH},
    _BY_LENGTH: {"max_batch_length": BATCH_SECONDS * RATE},
}


def run(options: Namespace, scratch: Path) -> Results:
    count = max(BATCH, round(options.scale * (QUICK_UTTERANCES if options.quick else UTTERANCES)))
    files = {kind: write_utterances(scratch / kind, count, f".{kind.lower()}") for kind in _FORMATS}
    dataset, out = scratch / "dataset", scratch / "out"
    trials = {}
    for kind, utterances in files.items():
        write_tables(scratch / kind, utterances)
        trials[f"decode {kind}"] = _decoding_trial(f"{kind} decoding alone", utterances)
        job = _job(scratch / kind)
        trials[f"prepare {kind}"] = prep_trial(f"Preparing from {kind}", job, out, count)
    run_command(prep(*_job(scratch / "FLAC"), "-o", dataset))
    baselines = {kind: OnlineSpeech(scratch / kind) for kind in _FORMATS}
    for batching in _BATCHINGS:
        trials |= _reading_trials(batching, dataset, baselines)
    timings = time_trials(trials, options.repeats)
    corpus = _describe(files["FLAC"])
    for folder in (dataset, out, scratch / "WAV"):
        shutil.rmtree(folder)

    padding = _padding_row(files["FLAC"][:PADDING_UTTERANCES], scratch)
    memory, note = memory_rows(
        files["FLAC"], count if options.large else count // 4, BATCH, scratch
    )
    rows = [*_speeds(timings), padding, *memory]
    return Results(f"{corpus} {note}", "utterance", rows, list(timings.values()))


def _job(source: Path) -> list[object]:
    # A rejected utterance would be counted as prepared.
    return ["speech", source, "--on-error", "fail", "--workers", 1]


def _decoding_trial(label: str, utterances: Sequence[Utterance]) -> Trial:
    """The least that soundfile can do: int16, into reused memory."""
    memory = np.ones(LONGEST * RATE, np.int16)

    def decode() -> None:
        for utterance in utterances:
            soundfile.read(utterance.path, out=memory)

    return Trial(label, decode, len(utterances))


def _reading_trials(
    batching: str, dataset: Path, baselines: dict[str, OnlineSpeech]
) -> dict[str, Trial]:
    """The baselines are handed the loader's batches of ids, so forming them costs them nothing."""
    options = _BATCHINGS[batching]
    groups = []
    for ids, batch in shardprep.loader(dataset, shuffle=True, with_ids=True, **options):
        groups.append(ids)
        for baseline in baselines.values():
            _check_same_batch(batch, *baseline.batches([ids]))
    trials = {
        f"online {kind} {batching}": Trial(
            f"Online from {kind}, {batching}",
            lambda baseline=baseline: deque(baseline.batches(groups), 0),
            sum(map(len, groups)),
        )
        for kind, baseline in baselines.items()
    }
    trials[f"read {batching}"] = loader_trial(f"Reading {batching}", dataset, EPOCHS, **options)
    return trials


def _check_same_batch(batch: Batch, expected: Batch) -> None:
    """A ratio means something only if both sides do the same work."""
    for name in batch.keys() | expected.keys():
        ours, theirs = batch.get(name), expected.get(name)
        if isinstance(ours, torch.Tensor) and isinstance(theirs, torch.Tensor):
            same = ours.dtype == theirs.dtype and torch.equal(ours, theirs)
        else:
            same = ours == theirs
        if not same:
            raise SystemExit(f"error: the loader and the online baseline differ in {name!r}.")


def _padding_row(utterances: Sequence[Utterance], scratch: Path) -> Row:
    """The share of all the frames delivered that are padding, in each of a few epochs."""
    source, dataset = scratch / "padding-tables", scratch / "padding"
    write_tables(source, utterances)
    run_command(prep(*_job(source), "-o", dataset))
    loader = shardprep.loader(dataset, shuffle=True, **_BATCHINGS[_BY_LENGTH])
    shares = []
    for epoch in range(EPOCHS):
        loader.set_epoch(epoch)
        frames = [(int(each["speech_lengths"].sum()), each["speech"].numel()) for each in loader]
        audio, padded = np.sum(frames, axis=0)
        shares.append(100 * (1 - audio / padded))
    shutil.rmtree(dataset)
    label = f"Padding in {_BY_LENGTH}, on {len(utterances):,} utterances"
    return Row(label, np.array(shares), Target("under", 5), unit="%")


def _describe(utterances: Sequence[Utterance]) -> str:
    count = len(utterances)
    frames = sum(soundfile.info(utterance.path).frames for utterance in utterances)
    share = sum(utterance.path.stat().st_size for utterance in utterances) / (2 * frames)
    return (
        f"{count:,} utterances of {SHORTEST} to {LONGEST} s, {frames / RATE / 3600:.1f} hours, cut"
        f" at random from {min(count, RECORDINGS)} synthetic recordings. They are 16-bit at"
        f" {RATE:,} Hz, as WAV and as FLAC of {share:.0%} the size. Shuffled float32 batches, warm"
        " page cache."
    )


def _speeds(timings: dict[str, Timing]) -> list[Row]:
    def reading(kind: str, batching: str, target: Target | None = None) -> Row:
        ratio = timings[f"online {kind} {batching}"].cpu / timings[f"read {batching}"].cpu
        return Row(f"Reading {batching} against online {kind}", ratio, target)

    def preparing(kind: str, target: Target | None = None) -> Row:
        ratio = timings[f"decode {kind}"].cpu / timings[f"prepare {kind}"].cpu
        return Row(f"Preparing from {kind} against soundfile's decoding alone", ratio, target)

    return [
        reading("FLAC", _BY_SIZE, Target("at least", 20)),
        reading("WAV", _BY_SIZE, Target("at least", 4)),
        reading("FLAC", _BY_LENGTH),
        reading("WAV", _BY_LENGTH),
        preparing("FLAC", Target("at least", 0.8)),
        preparing("WAV"),
    ]
