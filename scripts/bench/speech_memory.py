"""Whether `prep speech` and its loader need more memory for ten times the utterances."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from scripts.bench.memory import peak_memory
from scripts.bench.results import Row, Target
from scripts.commands import prep
from scripts.corpora.speech import Utterance, link_utterances, write_tables

GROWTH = 10
_TARGET = Target("at most", 1.5)
_EPOCH = Path(__file__).with_name("epoch.py")


def memory_rows(
    originals: Sequence[Utterance], count: int, batch_size: int, scratch: Path
) -> tuple[list[Row], str]:
    """Peaks at `count` utterances and at `GROWTH` times as many, and what they were measured on."""
    sizes = count, GROWTH * count
    peaks = {size: _peaks(originals[:count], size, batch_size, scratch) for size in sizes}
    small, large = peaks.values()
    rows = [
        Row(f"Peak memory at {GROWTH}x the utterances: {case}", large[case] / small[case], _TARGET)
        for case in small
    ]
    rows += [
        Row(f"Peak memory at {size:,} utterances: {case}", peaks[size][case] / 1e6, unit=" MB")
        for case in small
        for size in sizes
    ]
    return rows, f"Memory: {sizes[1]:,} utterances against {sizes[0]:,}, links to the FLAC files."


def _peaks(
    originals: Sequence[Utterance], count: int, batch_size: int, scratch: Path
) -> dict[str, float]:
    print(f"Watching memory, {count:,} utterances", file=sys.stderr)
    source, dataset = scratch / "links", scratch / "large"
    write_tables(source, link_utterances(originals, source, count))
    job = prep("speech", source, "--on-error", "fail", "--workers", 1, "-o", dataset)
    # With -P, the modules beside the script cannot shadow a library's.
    epoch = [sys.executable, "-P", str(_EPOCH), str(dataset), str(batch_size)]
    peaks = {"writer": peak_memory(job), "reader": peak_memory(epoch)}
    shutil.rmtree(source)
    shutil.rmtree(dataset)
    return peaks
