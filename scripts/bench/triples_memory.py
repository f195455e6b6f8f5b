"""Whether `prep triples` and its loader need more memory for ten times the triples."""

import functools
import math
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from scripts.bench.memory import peak_memory
from scripts.bench.results import Row, Target
from scripts.commands import prep
from scripts.corpora import triples as corpora

GROWTH = 10
_TARGET = Target("at most", 1.5)
_EPOCH = Path(__file__).with_name("epoch.py")
_CASES = ("writer, text input", "reader, text input", "writer, id input", "reader, id input")


def unmeasured_rows() -> list[Row]:
    return [_growth_row(case, math.nan) for case in _CASES]


def memory_rows(
    author: corpora.Author, count: int, batch_size: int, scratch: Path
) -> tuple[list[Row], str]:
    """Peaks at `count` triples and at `GROWTH` times as many, and what they were measured on."""
    sizes = count, GROWTH * count
    measure = functools.partial(_peaks, sizes, batch_size, scratch)
    peaks = measure(functools.partial(corpora.stream_triples, author))

    # Both sizes use one collection, so that its index is no part of the growth.
    queries, collection = scratch / "queries.tsv", scratch / "collection.tsv"
    query_count = -(-count // 10)
    corpora.write_numbered_texts(author, queries, query_count, corpora.QUERY)
    corpora.write_numbered_texts(author, collection, count, corpora.PASSAGE)
    write_ids = functools.partial(corpora.write_id_triples, queries=query_count, passages=count)
    peaks += measure(write_ids, "--queries", queries, "--collection", collection)
    queries.unlink()
    collection.unlink()

    cases = dict(zip(_CASES, peaks, strict=True))
    rows = [_growth_row(case, large / small) for case, (small, large) in cases.items()]
    rows += [
        Row(f"Peak memory at {size:,} triples: {case}", peak / 1e6, unit=" MB")
        for case, pair in cases.items()
        for size, peak in zip(sizes, pair, strict=True)
    ]
    return rows, (
        f"Memory: {sizes[1]:,} triples against {sizes[0]:,}, with every text drawn afresh, or as"
        f" ids of {query_count:,} queries and {count:,} passages."
    )


def _growth_row(case: str, ratio: float) -> Row:
    return Row(f"Peak memory at {GROWTH}x the triples: {case}", ratio, _TARGET)


def _peaks(
    sizes: Sequence[int],
    batch_size: int,
    scratch: Path,
    write: Callable[[Path, int], None],
    *options: object,
) -> list[list[float]]:
    """The writer's peak at each size, then the reader's."""
    source, dataset = scratch / "large.tsv", scratch / "large"
    job = prep("triples", source, *options, "--on-error", "fail", "--workers", 1, "-o", dataset)
    writer, reader = [], []
    for size in sizes:
        print(f"Watching memory, {size:,} triples", file=sys.stderr)
        write(source, size)
        writer.append(peak_memory(job))
        source.unlink()
        # With -P, the modules beside the script cannot shadow a library's.
        epoch = [sys.executable, "-P", str(_EPOCH), str(dataset), str(batch_size)]
        reader.append(peak_memory(epoch))
        shutil.rmtree(dataset)
    return [writer, reader]
