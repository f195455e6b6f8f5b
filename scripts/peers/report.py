"""Results as Markdown."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from scripts.bench.report import format_number, markdown_table
from scripts.peers.names import COPY, DECODING, ONLINE, PREPARED
from scripts.peers.racing import best_of
from scripts.peers.ratios import speed_up

# A smaller gain in an epoch's time is within the noise of sleeping.
_LEAST_GAIN = 0.02


def as_markdown(results: dict) -> str:
    machine = ", ".join(f"{name} {value}" for name, value in results["machine"].items())
    blocks = [machine, "\n".join(f"- {name}: {text}." for name, text in results["corpora"].items())]
    if results["reading"] or results["preparing"]:
        blocks += _targets(results)
    for stage, describe in _STAGES.items():
        blocks += describe(results[stage]) if results[stage] else []
    return "\n\n".join(blocks)


def _targets(results: dict) -> Iterator[str]:
    rows = []
    for stage in ("reading", "preparing"):
        for name, result in results[stage].items():
            bounds = {None: result["target"], COPY: result.get("copy_target")}
            for over, bound in (each for each in bounds.items() if each[1]):
                rival, ratios = speed_up(result["runs"], "cpu", over=over)
                verdict = "met" if np.median(ratios) >= bound else "**missed**"
                measured = _ratio(ratios)
                if np.isnan(ratios).any():
                    measured, verdict = "", "too short to measure"
                rows.append([f"{stage.title()} {name}", rival, measured, f"{bound}x", verdict])
    yield "## Targets"
    yield (
        "shardprep's speed over the fastest peer's, by the CPU time of every thread and child, on"
        " one core with a warm page cache. Figures are medians of the rounds, with their range."
    )
    yield markdown_table(["Work", "Against", "Measured", "Target", "Result"], rows)


def _reading(cases: dict) -> Iterator[str]:
    first = next(iter(cases.values()))
    conditions = sorted({(run["cache"], run["cores"]) for run in first["runs"]}, key=_warm_first)
    labels = [f"{cache.title()}, {cores} core{'s' * (cores > 1)}" for cache, cores in conditions]
    yield "## Reading"
    facts = {name: each for case in cases.values() for name, each in case["contestants"].items()}
    yield "\n".join(f"- {name}: {each['form']}" for name, each in facts.items())
    yield "shardprep's speed over the fastest peer's, by wall time:"
    rows = []
    for name, case in cases.items():
        found = (speed_up(case["runs"], "wall", cores, cache) for cache, cores in conditions)
        rows.append([name, *(f"{_ratio(ratios)}, {rival}" for rival, ratios in found)])
    yield markdown_table(["", *labels], rows)
    yield (
        "Below, times are for a sample, with the best count of workers. Memory is the peak above a"
        " process that has imported torch and every contestant, without the page cache. Mixing is"
        " the hundredths of the dataset that a batch draws on, over a uniform shuffle's."
    )
    for name, case in cases.items():
        yield f"### {name}, in batches of {case['batch_size']}"
        rows = [
            [label, who, str(run["workers"]), *_times(run, 1e6), _megabytes(run.get("memory"))]
            for label, (cache, cores) in zip(labels, conditions, strict=True)
            for who, run in best_of(case["runs"], cores=cores, cache=cache).items()
        ]
        yield markdown_table(["", "Contestant", "Workers", "Wall µs", "CPU µs", "Memory MB"], rows)
        stored = ((who, each) for who, each in case["contestants"].items() if who != COPY)
        rows = [[who, _megabytes(each["bytes"]), f"{each['mixing']:.2f}"] for who, each in stored]
        yield markdown_table(["Contestant", "MB on disk", "Mixing"], rows)


def _preparing(cases: dict) -> Iterator[str]:
    yield "## Preparing"
    yield (
        "For each input, on one core. Every job also runs on one input, and that start-up is taken"
        " off. shardprep's is the real command's, from starting Python; the peers have imported"
        f" and loaded everything before, and do not sync their files. For triples, {DECODING} is"
        " the `tokenizers` library, for patches Pillow, and for speech soundfile."
    )
    rows = [
        [
            f"{name}, per {case['input']}",
            who,
            *_times(run, 1e3),
            f"{np.median(run['start_up']):.2f}",
        ]
        for name, case in cases.items()
        for who, run in best_of(case["runs"]).items()
    ]
    yield markdown_table(["", "Contestant", "Wall ms", "CPU ms", "Start-up s"], rows)


def _training(cases: dict) -> Iterator[str]:
    yield "## Training"
    rows = []
    for name, case in cases.items():
        online, prepared = (best_of(case["runs"])[way] for way in (ONLINE, PREPARED))
        waits = (100 * np.divide(run["wait"], run["wall"]) for run in (online, prepared))
        slow, fast = (np.median(r["wall"]) * case["steps_per_epoch"] for r in (online, prepared))
        pays = slow - fast > _LEAST_GAIN * slow
        step = f"{1000 * case['step']:.0f} ms: {case['model']}, batch of {case['batch_size']}"
        seconds = map(format_number, (slow, fast, case["preparing"]))
        epoch = str(math.ceil(case["preparing"] / (slow - fast))) if pays else "never"
        rows.append([name, step, str(online["workers"]), *map(_spread, waits), *seconds, epoch])
    yield (
        f"On {online['cores']} cores, with a warm page cache. A step sleeps for an assumed time, in"
        " place of an accelerator. Online, a DataLoader decodes and transforms in every epoch, the"
        " frames of patches too. Preparing is one whole command with its start-up. Where online"
        " loading keeps up, preparing never pays in time."
    )
    waiting = ["Online workers", "Waiting online, %", "Waiting prepared, %"]
    times = ["Online epoch s", "Prepared epoch s", "Preparing s", "Paid for in epoch"]
    yield markdown_table(["", "Step", *waiting, *times], rows)


_STAGES = {"reading": _reading, "preparing": _preparing, "training": _training}


def _warm_first(condition: tuple[str, int]) -> tuple[bool, int]:
    return condition[0] == "cold", condition[1]


def _times(run: dict, scale: float) -> list[str]:
    return [_spread(scale * np.array(run[clock])) for clock in ("wall", "cpu")]


def _ratio(values: Sequence[float]) -> str:
    return _spread(values, "x")


def _spread(values: Sequence[float], unit: str = "") -> str:
    middle = format_number(np.median(values)) + unit
    ends = f" ({format_number(min(values))} to {format_number(max(values))})"
    return middle + ends if len(values) > 1 else middle


def _megabytes(size: int | None) -> str:
    return "" if size is None else format_number(size / 1e6)
