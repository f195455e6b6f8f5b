"""Each recipe's `prep` command and loader beside online loading, and what compression costs.

Rates are per core: they count all CPU time. A ratio means something only if both sides do the same
work, so docs, patches, speech and triples first check that the baseline gives our batches.
Reading takes several epochs, as one is too short to time well.
"""

import hashlib
import math
import random
import shutil
import sys
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean

import numpy as np
import soundfile
import torch
from PIL import Image

import shardprep
from scripts import prep
from scripts.bench import baselines, jobs
from scripts.bench.baselines import Batch, OnlineDocs, OnlineSpeech, OnlineTriples
from scripts.bench.jobs import BY_LENGTH, BY_SIZE, Job, PlainCopy, loader_trial
from scripts.bench.processes import CORES, peak_memory, run_command
from scripts.bench.report import Results, Row, Target, Timing
from scripts.bench.timing import Run, Trial, benchmark, time_trials, timed
from scripts.corpora import triples as texts
from scripts.corpora.frames import DISTINCT_FRAMES, FOLDERS, repeat_frames
from scripts.corpora.pages import DISTINCT_PAGES, DPI, PAGE_SIZE
from scripts.corpora.speech import (
    LONGEST,
    RATE,
    RECORDINGS,
    SHORTEST,
    link_utterances,
    read_utterances,
    write_tables,
)

_GROWTH = 10
_GROWTH_TARGET = Target("at most", 1.5)
_EPOCH = (
    "import collections, shardprep, sys;"
    " collections.deque(shardprep.loader(sys.argv[1], int(sys.argv[2]), shuffle=True), 0)"
)


@benchmark
def naflex(run: Run) -> Results:
    count, batch_size = run.size(3000), jobs.PHOTOS.batch_size
    job = jobs.PHOTOS.job(run.scratch / "inputs", count, own=run.photos)
    dataset, out, paths = run.scratch / "dataset", run.scratch / "out", sorted(job.source.iterdir())
    memory = peak_memory(job.command(out))
    online = partial(baselines.naflex_batches, random.Random(0).sample(paths, count), batch_size)
    decode = partial(baselines.jpeg_decoder(paths), range(count))
    trials = {
        "online": timed("Online baseline", lambda: deque(online(), 0), count),
        "decode": timed("JPEG decoding alone", decode, count),
        "one": job.preparing_trial("Preparing, one worker", out),
        "two": job.preparing_trial("Preparing, two workers", out, workers=2),
        **job.reading_trials(dataset, epochs=5),
        "copy": PlainCopy(dataset, batch_size, suffix=".patches.npy").trial("Plain copy", 5),
    }
    commands = {"help": prep("--help"), "torch": [sys.executable, "-c", "import torch"]}
    start_up = {name: timed(name, partial(run_command, each)) for name, each in commands.items()}
    timings = time_trials(trials | start_up, run.repeats)
    ratio, wall = partial(_cpu_ratio, timings), {name: each.wall for name, each in timings.items()}
    scaling = wall["one"] / wall["two"] if len(CORES) > 1 else math.nan
    help_share = wall["help"] / wall["torch"]
    rows = [
        ratio("Preparing against online", "online", "one", Target("at least", 2.3)),
        ratio("Preparing time over decoding time", "one", "decode", Target("at most", 1.5)),
        ratio("Reading float32 against online", "online", "float32", Target("at least", 50)),
        ratio("Reading uint8 against online", "online", "uint8", Target("at least", 130)),
        Row("Two workers against one, wall time", scaling, Target("at least", 1.7)),
        Row("`prep --help` over `import torch`, wall time", help_share, Target("under", 0.25)),
        ratio("Plain copy against online", "online", "copy"),
        Row("`prep --help`, wall time", 1000 * wall["help"], unit=" ms"),
        Row("`import torch`, wall time", 1000 * wall["torch"], unit=" ms"),
        Row("Shards, per photo", shardprep.info(dataset)["bytes"] / count / 1000, unit=" kB"),
        Row("Peak memory of preparing, one worker", memory / 1e6, unit=" MB"),
    ]
    method = f"{jobs.describe_photos(job, run.photos)}. Batches of {batch_size}, warm page cache."
    return Results(method, "photo", rows, [timings[name] for name in trials])


@benchmark
def docs(run: Run) -> Results:
    batch_size = jobs.SCANS.batch_size
    count = run.size(400, least=batch_size)
    # The baseline remembers nothing, so a few passes over the distinct pages cost what the rest do.
    distinct, online = min(count, DISTINCT_PAGES), min(count, 3 * DISTINCT_PAGES)
    rows, rates, sizes = [], [], []
    # One corpus at a time is on disk, so that the shards of only one compete for the page cache.
    for corpus in (jobs.SCANS, jobs.CLEAN_PAGES):
        name, folder = corpus.name, run.scratch / corpus.name
        job = corpus.job(folder / "inputs", count)
        size = fmean(path.stat().st_size for path in job.source.parent.glob("*.*g"))
        sizes.append(
            f"{name} of {size / 1e3:,.0f} kB ({size / np.prod(PAGE_SIZE):.3f} bytes a pixel)"
        )
        batches = partial(OnlineDocs(job.source).batches, batch_size=batch_size)
        exact = job.prepare(folder / "exact", "--resize", "exact", "--limit", distinct)
        _check_same_batches(shardprep.loader(exact, batch_size), batches(distinct))
        trials = {
            "online": timed(f"Online baseline, {name}", _drain(batches, online), online),
            "prepare": job.preparing_trial(f"Preparing, {name}", folder / "out"),
            **job.reading_trials(folder / "dataset", epochs=2),
        }
        copy = PlainCopy(folder / "dataset", batch_size, suffix=".pixel_values.npy")
        timings = time_trials(trials | {"copy": copy.trial(f"Plain copy, {name}", 2)}, run.repeats)
        ratio = partial(_cpu_ratio, timings, case=name)
        # Whole shards, with their text and tar headers, are set against the bare tiles.
        packed = job.prepare(folder / "zstd", "--compress", "zstd", "--limit", distinct)
        raw = sum(b["pixel_values"].numel() for b in shardprep.loader(packed, 1, normalize=False))
        stored = shardprep.info(packed)["bytes"]
        rows += [
            ratio("Preparing against online", "online", "prepare", Target("at least", 2)),
            ratio("Reading float32 against online", "online", "float32", Target("at least", 30)),
            ratio("Reading uint8 against online", "online", "uint8"),
            ratio("Plain copy against online", "online", "copy"),
            Row(f"Compressed size over raw uint8, {name}", stored / raw, Target("under", 1 / 3)),
            Row(f"Compressed shards, per page, {name}", stored / distinct / 1000, unit=" kB"),
        ]
        rates += timings.values()
        del trials, copy  # Their open files would keep the shards' pages.
        shutil.rmtree(folder)
    method = (
        f"Two corpora of {count:,} files, each copies of {distinct} synthetic pages full of text,"
        f" {PAGE_SIZE[0]}x{PAGE_SIZE[1]} RGB at {DPI} dpi, with a short prompt:"
        f" {' and '.join(sizes)}. The scans have tinted paper and sensor noise. Batches of"
        f" {batch_size}, warm page cache; the baseline reads {online} pages, and the compressed"
        " size is that of the distinct ones."
    )
    return Results(method, "page", rows, rates)


@benchmark
def patches(run: Run) -> Results:
    rows, rates, corpora = [], [], []
    # The baseline has fewer frames, as it holds them all as floats, and again as patches.
    for corpus, frames, online in ((jobs.FRAMES, 384, 48), (jobs.HD_FRAMES, 48, 8)):
        # Whole rounds of the distinct frames give both sides the same mix.
        count = DISTINCT_FRAMES * run.size(frames // DISTINCT_FRAMES)
        online, folder = min(count, online), run.scratch / corpus.name
        job = corpus.job(folder / "inputs", count)
        _check_same_patches(_first_frames(job, DISTINCT_FRAMES, folder / "few"), folder / "plain")
        subset = _first_frames(job, online, folder / "subset").source
        timings = time_trials(_patch_trials(job, subset, online, folder / "timed"), run.repeats)
        corpora.append(_describe_frames(job, online, folder / "timed" / "dataset"))
        shutil.rmtree(folder / "timed")
        ratio = partial(_cpu_ratio, timings, case=corpus.name)
        rows += [
            ratio("Preparing against online", "load", "prepare", Target("at least", 2)),
            ratio("Preparing time over decoding time", "prepare", "decode", Target("at most", 1.5)),
            ratio("Reading float32 against online", "epoch", "float32", Target("at least", 10)),
            ratio("Reading with live jitter against online", "epoch", "with live jitter"),
            *_frame_memory_rows(job, run.size(20), run.size(200), folder / "memory"),
        ]
        rates += timings.values()
        shutil.rmtree(folder)
    method = (
        f"Copies of {DISTINCT_FRAMES} synthetic frames of each size, as PNG files in"
        f" {', '.join(FOLDERS)}. {' '.join(corpora)} Batches of {jobs.FRAMES.batch_size}, warm page"
        " cache. An item is a frame in preparing, and a delivered patch in reading."
    )
    return Results(method, "item", rows, rates)


def _first_frames(job: Job, count: int, folder: Path) -> Job:
    return Job(job.corpus, repeat_frames(job.source, folder, count), count)


def _check_same_patches(job: Job, dataset: Path) -> None:
    def digests(batches: Iterable[Batch]) -> Counter[bytes]:
        """Hash each patch with its partners, as the two sides deliver in different orders."""
        joined = (torch.cat([batch[folder] for folder in FOLDERS], 1).numpy() for batch in batches)
        return Counter(hashlib.sha256(patch).digest() for batch in joined for patch in batch)

    ours = shardprep.loader(job.prepare(dataset, "--jitter", 0), job.corpus.batch_size)
    if digests(ours) != digests([baselines.cut_and_filter(baselines.load_frames(job.source), 0)]):
        raise SystemExit(f"error: the baseline and prep cut different patches from {job.source}.")


def _patch_trials(job: Job, subset: Path, online: int, folder: Path) -> dict[str, Trial]:
    name, frames = job.corpus.name, baselines.load_frames(subset)

    def load() -> None:
        baselines.cut_and_filter(baselines.load_frames(subset))

    def epoch() -> int:
        # The jitter decides how many patches pass, so every round draws the same.
        torch.manual_seed(0)
        batches = baselines.patch_batches(frames, job.corpus.batch_size)
        return sum(len(batch["input"]) for batch in batches)

    decode = partial(baselines.frame_decoder(subset), range(online))
    return {
        "load": timed(f"Loading and cutting online, {name}", load, online),
        "decode": timed(f"Decoding alone, {name}", decode, online),
        "prepare": job.preparing_trial(f"Preparing, {name}", folder / "out"),
        # Like the loader, it has an untimed epoch first.
        "epoch": timed(f"Online epoch, {name}", epoch, epoch(), reset=epoch),
        **job.reading_trials(folder / "dataset", epochs=2),
    }


def _frame_memory_rows(job: Job, few: int, many: int, folder: Path) -> list[Row]:
    def peak(count: int) -> float:
        size = peak_memory(_first_frames(job, count, folder / "frames").command(folder / "out"))
        shutil.rmtree(folder)
        return size

    small, large, label = peak(few), peak(many), f"Peak memory at {many:,} frames"
    return [
        Row(f"{label} over {few:,}, {job.corpus.name}", large / small, Target("at most", 1.3)),
        Row(f"{label}, {job.corpus.name}", large / 1e6, unit=" MB"),
    ]


def _describe_frames(job: Job, online: int, dataset: Path) -> str:
    frames = baselines.frame_paths(job.source)
    with Image.open(frames[0][0]) as image:
        size = image.size
    means = (fmean(path.stat().st_size for path in paths) for paths in zip(*frames, strict=True))
    densities = ", ".join(f"{mean / math.prod(size):.2f}" for mean in means)
    cells = math.prod(len(baselines.grid_starts(length, baselines.JITTER)) for length in size)
    kept = shardprep.info(dataset)["samples"] / (job.inputs * cells)
    return (
        f"{job.corpus.name}: {job.inputs:,} frames ({online} for the baselines) of {densities}"
        f" bytes a pixel, whose masks keep {kept:.0%} of the patches."
    )


@benchmark
def speech(run: Run) -> Results:
    count, folder = run.size(4000, least=jobs.FLAC.batch_size), run.scratch / "timed"
    flac, wav = jobs.FLAC.job(run.scratch / "FLAC", count), jobs.WAV.job(folder / "WAV", count)
    timings = time_trials(_speech_trials(flac, wav, folder), run.repeats)
    shutil.rmtree(folder)

    def reading(kind: str, how: str, target: Target | None = None) -> Row:
        label = f"Reading {how} against online {kind}"
        return _cpu_ratio(timings, label, f"online {kind} {how}", how, target)

    def preparing(kind: str, target: Target | None = None) -> Row:
        label = f"Preparing from {kind} against soundfile's decoding alone"
        return _cpu_ratio(timings, label, f"decode {kind}", f"prepare {kind}", target)

    utterances, few = read_utterances(flac.source), count if run.large else count // 4
    peaks = {}
    for size in (few, _GROWTH * few):
        links = run.scratch / "links"
        write_tables(links, link_utterances(utterances[:few], links, size))
        peaks[size] = _peaks(Job(jobs.FLAC, links, size), run.scratch / "large")
        shutil.rmtree(links)
    write_tables(run.scratch / "tables", utterances[:2000])
    rows = [
        reading("FLAC", BY_SIZE, Target("at least", 20)),
        reading("WAV", BY_SIZE, Target("at least", 4)),
        reading("FLAC", BY_LENGTH),
        reading("WAV", BY_LENGTH),
        preparing("FLAC", Target("at least", 0.8)),
        preparing("WAV"),
        _padding_row(Job(jobs.FLAC, run.scratch / "tables", min(count, 2000)), folder),
        *_growth_rows("utterances", peaks),
    ]
    frames = sum(soundfile.info(utterance.path).frames for utterance in utterances)
    share = sum(utterance.path.stat().st_size for utterance in utterances) / (2 * frames)
    method = (
        f"{count:,} utterances of {SHORTEST} to {LONGEST} s, {frames / RATE / 3600:.1f} hours, cut"
        f" at random from {min(count, RECORDINGS)} synthetic recordings. They are 16-bit at"
        f" {RATE:,} Hz, as WAV and as FLAC of {share:.0%} the size. Shuffled float32 batches, warm"
        f" page cache. Memory: {_GROWTH * few:,} utterances against {few:,}, links to the FLACs."
    )
    return Results(method, "utterance", rows, list(timings.values()))


def _speech_trials(flac: Job, wav: Job, folder: Path) -> dict[str, Trial]:
    """The baselines are handed the loader's batches of ids, so forming them costs them nothing."""
    trials, formats = {}, {"FLAC": flac, "WAV": wav}
    for kind, job in formats.items():
        decode = partial(baselines.audio_decoder(job.source), range(job.inputs))
        trials[f"decode {kind}"] = timed(f"{kind} decoding alone", decode, job.inputs)
        trials[f"prepare {kind}"] = job.preparing_trial(f"Preparing from {kind}", folder / "out")
    for how, trial in flac.reading_trials(folder / "dataset", epochs=3).items():
        options = jobs.FLAC.readings[how].options | {"shuffle": True, "with_ids": True}
        loader = partial(shardprep.loader, folder / "dataset", **options)
        groups = [ids for ids, _ in loader()]
        for kind, job in formats.items():
            batches = OnlineSpeech(job.source).batches
            _check_same_batches((batch for _, batch in loader()), batches(groups))
            label = f"Online from {kind}, {how}"
            trials[f"online {kind} {how}"] = timed(label, _drain(batches, groups), job.inputs)
        trials[how] = trial
    return trials


def _padding_row(job: Job, dataset: Path) -> Row:
    """Measure the share of all frames delivered that are padding, in each of a few epochs."""
    options = job.corpus.readings[BY_LENGTH].options
    loader, shares = shardprep.loader(job.prepare(dataset), shuffle=True, **options), []
    for epoch in range(3):
        loader.set_epoch(epoch)
        frames = [(int(each["speech_lengths"].sum()), each["speech"].numel()) for each in loader]
        audio, padded = np.sum(frames, axis=0)
        shares.append(100 * (1 - audio / padded))
    label = f"Padding in {BY_LENGTH}, on {job.inputs:,} utterances"
    return Row(label, np.array(shares), Target("under", 5), unit="%")


@benchmark
def triples(run: Run) -> Results:
    [(reading, (options, _))] = jobs.TRIPLES.readings.items()
    batch_size, folder = options["batch_size"], run.scratch / "timed"
    count, dataset, out = run.size(200_000, least=batch_size), folder / "dataset", folder / "out"
    unique = jobs.TRIPLES.job(folder / "unique", count)
    recurring = jobs.RECURRING_TRIPLES.job(folder / "recurring", count)
    # The baseline remembers nothing, so its first rows cost what all the others do.
    online = batch_size * min(300, count // batch_size)
    batches = partial(OnlineTriples(unique.source).batches, **options)
    trials = {
        "online": timed("Online baseline", _drain(batches, online), online),
        **unique.reading_trials(dataset, epochs=3),
        "unique": unique.preparing_trial(f"Preparing, {unique.corpus.name}", out),
        "recurring": recurring.preparing_trial(f"Preparing, {recurring.corpus.name}", out),
    }
    ours = islice(shardprep.loader(dataset, **options), online // batch_size)
    _check_same_batches(ours, batches(online))
    timings = time_trials(trials, run.repeats)
    ratio, preparing = partial(_cpu_ratio, timings), "Preparing against online"
    stored = sum(path.stat().st_size for path in dataset.rglob("*") if path.is_file())
    share = stored / unique.source.stat().st_size
    rows = [
        ratio("Reading against online", "online", reading, Target("at least", 150)),
        ratio(preparing, "online", "unique", Target("at least", 8), unique.corpus.name),
        ratio(preparing, "online", "recurring", Target("at least", 25), recurring.corpus.name),
        Row("Size on disk over the TSV's", share, Target("at most", 2 / 3)),
    ]
    method = (
        f"Two files of {count:,} synthetic triples. {_describe_triples(unique)}"
        f" {_describe_triples(recurring)} Batches of {batch_size} in {options['accumsteps']}"
        f" sub-batches, warm page cache; the baseline reads {online:,} rows."
    )
    shutil.rmtree(folder)
    memory, note = _triple_memory_rows(run)
    return Results(f"{method} {note}", "triple", rows + memory, list(timings.values()))


def _describe_triples(job: Job) -> str:
    words, distinct = texts.count_words(job.source)
    size = job.source.stat().st_size / 1e6
    return f"With {job.corpus.name}: {size:,.0f} MB, {words:,} words, {distinct:,} distinct."


def _triple_memory_rows(run: Run) -> tuple[list[Row], str]:
    if not run.large:
        row = Row(f"Peak memory at {_GROWTH}x the triples", math.nan, _GROWTH_TARGET)
        return [row], "Pass --large to measure memory."
    few, author = run.size(1_000_000, least=jobs.TRIPLES.batch_size), jobs.bert_author().restarted()
    source, dataset, query_count = run.scratch / "large.tsv", run.scratch / "large", -(-few // 10)
    # Both sizes use one collection, so that its index is no part of the growth.
    queries, collection = run.scratch / "queries.tsv", run.scratch / "collection.tsv"
    texts.write_numbered_texts(author, queries, query_count, texts.QUERY)
    texts.write_numbered_texts(author, collection, few, texts.PASSAGE)
    by_id = partial(texts.write_id_triples, queries=query_count, passages=few)
    cases = {
        "text input": (partial(texts.stream_triples, author), ()),
        "id input": (by_id, ("--queries", queries, "--collection", collection)),
    }
    peaks = {few: {}, _GROWTH * few: {}}
    for case, (write, flags) in cases.items():
        for size in peaks:
            write(source, size)
            found = _peaks(Job(jobs.TRIPLES, source, size), dataset, *flags)
            peaks[size] |= {f"{side}, {case}": peak for side, peak in found.items()}
    return _growth_rows("triples", peaks), (
        f"Memory: {_GROWTH * few:,} triples against {few:,}, with every text drawn afresh, or as"
        f" ids of {query_count:,} queries and {few:,} passages."
    )


@benchmark
def compression(run: Run) -> Results:
    cases = [  # Each has a count of inputs, a batch size and a count of epochs.
        (jobs.PHOTOS, 64, 64, 8),
        (jobs.TRIPLES, 10_000, 32, 3),
        (jobs.WAV, 64, 32, 4),
        (jobs.SCANS, 8, 8, 5),
        (jobs.CLEAN_PAGES, 8, 8, 5),
        (jobs.FRAMES, 32, 32, 8),
    ]
    rows, rates, corpora = [], [], []
    for corpus, inputs, batch_size, epochs in cases:
        name, count = f"{corpus.recipe}, {corpus.name}", run.size(inputs, least=batch_size)
        distinct = {"distinct": count} if corpus in (jobs.PHOTOS, jobs.FRAMES) else {}
        job = corpus.job(run.scratch / name / "inputs", count, **distinct)
        size, trials = {}, {}
        for codec in ("none", "zstd"):
            dataset = job.prepare(run.scratch / name / codec, "--compress", codec)
            info, loader = shardprep.info(dataset), shardprep.loader(dataset, batch_size, True)
            size[codec] = info["bytes"] / info["samples"]
            trials[codec] = loader_trial(f"Reading {name}, {codec}", loader, epochs=epochs)
        timings = time_trials(trials, run.repeats)
        rows += [
            *(Row(f"{name}: size per sample, {c}", size[c], unit=" B") for c in size),
            Row(f"{name}: size, zstd over none", size["zstd"] / size["none"]),
            *(Row(f"{name}: CPU per sample, {c}", 1e6 * timings[c].cpu, unit=" µs") for c in size),
            _cpu_ratio(timings, f"{name}: CPU, zstd over none", "zstd", "none"),
        ]
        rates += timings.values()
        corpora.append(f"{name}: {count:,} in batches of {batch_size}")
    method = (
        f"Synthetic samples, all distinct ({'; '.join(corpora)}). Default options, shuffled"
        " batches. The datasets are small and the page cache is warm, so fewer bytes save no time."
    )
    return Results(method, "sample", rows, rates)


def _drain(batches, *arguments):
    """Return work that goes through `batches(*arguments)`, and keeps none of them."""
    return lambda: deque(batches(*arguments), 0)


def _cpu_ratio(
    timings: Mapping[str, Timing],
    label: str,
    over: str,
    under: str,
    target: Target | None = None,
    case: str = "",
) -> Row:
    label = f"{label}, {case}" if case else label
    return Row(label, timings[over].cpu / timings[under].cpu, target)


def _check_same_batches(ours: Iterable[object], expected: Iterable[object]) -> None:
    for number, pair in enumerate(zip(ours, expected, strict=True)):
        if not _is_same(*pair):
            raise SystemExit(f"error: the loader and the baseline differ in batch {number}.")


def _is_same(ours: object, theirs: object) -> bool:
    match ours, theirs:
        case torch.Tensor(), torch.Tensor():
            return ours.dtype == theirs.dtype and torch.equal(ours, theirs)
        case Mapping(), Mapping():
            return ours.keys() == theirs.keys() and all(_is_same(ours[k], theirs[k]) for k in ours)
        case [*_], [*_]:
            return len(ours) == len(theirs) and all(map(_is_same, ours, theirs))
    return type(ours) is type(theirs) and ours == theirs


def _peaks(job: Job, dataset: Path, *flags: object) -> dict[str, float]:
    """Measure the peak memory of preparing, and of a process that only reads an epoch."""
    print(f"Watching memory, {job.inputs:,} {job.corpus.item}s", file=sys.stderr)
    epoch = [sys.executable, "-c", _EPOCH, str(dataset), str(job.corpus.batch_size)]
    peaks = {"writer": peak_memory(job.command(dataset, *flags)), "reader": peak_memory(epoch)}
    shutil.rmtree(dataset)
    return peaks


def _growth_rows(items: str, peaks: Mapping[int, Mapping[str, float]]) -> list[Row]:
    """Report the peaks of each case at two sizes, and their ratio."""
    small, large = peaks.values()
    label = f"Peak memory at {_GROWTH}x the {items}"
    return [
        *(Row(f"{label}: {case}", large[case] / small[case], _GROWTH_TARGET) for case in small),
        *(
            Row(f"Peak memory at {size:,} {items}: {case}", peaks[size][case] / 1e6, unit=" MB")
            for case in small
            for size in peaks
        ),
    ]
