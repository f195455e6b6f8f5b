"""`prep triples` and its loader, on text like MS MARCO's with BERT's tokenizer."""

import shutil
from argparse import Namespace
from collections import deque
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import torch

import shardprep
from scripts.bench.baselines.triples import Batch, load_tokenizer, online_batches
from scripts.bench.preparing import prep_trial
from scripts.bench.reading import loader_trial
from scripts.bench.results import Results, Row, Target
from scripts.bench.timing import Timing, Trial, run_command, time_trials
from scripts.bench.triples_memory import memory_rows, unmeasured_rows
from scripts.commands import prep
from scripts.corpora.triples import Author, count_words, write_triples

BATCH, ACCUMSTEPS = 32, 2
TRIPLES, QUICK_TRIPLES = 200_000, 4000
# The smaller of the two sizes whose memory is compared.
LARGE_TRIPLES, QUICK_LARGE_TRIPLES = 1_000_000, 4000
RECURRENCES = 10
# The baseline remembers nothing, so its first rows cost what all the others do.
ONLINE_TRIPLES = 300 * BATCH
# One epoch from shards is too short to time well.
EPOCHS = 3


def run(options: Namespace, scratch: Path) -> Results:
    count = max(BATCH, round(options.scale * (QUICK_TRIPLES if options.quick else TRIPLES)))
    online_count = min(ONLINE_TRIPLES, count // BATCH * BATCH)
    folder = scratch / "timed"
    folder.mkdir()
    unique, recurring = folder / "unique.tsv", folder / "recurring.tsv"
    dataset, out = folder / "dataset", folder / "out"
    tokenizer = load_tokenizer()
    author = Author(tokenizer.get_vocab())
    write_triples(author, unique, count)
    write_triples(author, recurring, count, RECURRENCES)

    def job(source: Path) -> list[object]:
        # A rejected row would be counted as prepared.
        return ["triples", source, "--on-error", "fail", "--workers", 1]

    def online() -> Iterable[Batch]:
        return online_batches(tokenizer, unique, online_count, BATCH, ACCUMSTEPS)

    run_command(prep(*job(unique), "-o", dataset))
    _check_same_batches(online(), dataset)
    trials = {
        "online": Trial("Online baseline", lambda: deque(online(), 0), online_count),
        "read": loader_trial("Reading", dataset, EPOCHS, batch_size=BATCH, accumsteps=ACCUMSTEPS),
        "unique": prep_trial("Preparing, no text repeated", job(unique), out, count),
        "recurring": prep_trial("Preparing, texts recurring", job(recurring), out, count),
    }
    timings = time_trials(trials, options.repeats)
    stored = sum(path.stat().st_size for path in dataset.rglob("*") if path.is_file())
    share = stored / unique.stat().st_size
    rows = [*_speeds(timings), Row("Size on disk over the TSV's", share, Target("at most", 2 / 3))]
    corpus = (
        f"Two files of {count:,} synthetic triples. No text repeated: {_describe(unique)}."
        f" Each text {RECURRENCES} times, scattered: {_describe(recurring)}. Batches of {BATCH} in"
        f" {ACCUMSTEPS} sub-batches, warm page cache; the baseline reads {online_count:,} rows."
    )
    shutil.rmtree(folder)

    memory, note = unmeasured_rows(), "Pass --large to measure memory."
    if options.large:
        large = options.scale * (QUICK_LARGE_TRIPLES if options.quick else LARGE_TRIPLES)
        memory, note = memory_rows(author, max(BATCH, round(large)), BATCH, scratch)
    return Results(f"{corpus} {note}", "triple", rows + memory, list(timings.values()))


def _check_same_batches(online: Iterable[Batch], dataset: Path) -> None:
    """A ratio means something only if both sides do the same work."""
    loader = shardprep.loader(dataset, batch_size=BATCH, shuffle=False, accumsteps=ACCUMSTEPS)
    batches = list(online)
    for expected, batch in zip(batches, islice(loader, len(batches)), strict=True):
        torch.testing.assert_close(batch, expected, rtol=0, atol=0)


def _describe(path: Path) -> str:
    words, distinct = count_words(path)
    return f"{path.stat().st_size / 1e6:,.0f} MB, {words:,} words, {distinct:,} of them distinct"


def _speeds(timings: dict[str, Timing]) -> list[Row]:
    def row(label: str, name: str, bound: float) -> Row:
        return Row(label, timings["online"].cpu / timings[name].cpu, Target("at least", bound))

    return [
        row("Reading shuffled batches against online", "read", 150),
        row("Preparing against online, no text repeated", "unique", 8),
        row(f"Preparing against online, each text {RECURRENCES} times", "recurring", 25),
    ]
