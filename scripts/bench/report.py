"""Results as Markdown and as JSON."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from scripts.bench.results import Results, Row
from scripts.bench.timing import Timing


def as_markdown(recipe: str, results: Results) -> str:
    item = results.item
    rows = markdown_table(
        ["Row", "Median", "Range", "Target", "Result"], [_row_cells(row) for row in results.rows]
    )
    rates = markdown_table(
        ["Work", f"{item.capitalize()}s per CPU second", f"CPU ms per {item}", "Wall ms"],
        [_rate_cells(timing) for timing in results.timings],
    )
    parts = [f"## {recipe}", results.corpus, rows, *([rates] if results.timings else [])]
    return "\n\n".join(parts) + "\n"


def as_json(machine: Mapping[str, str], recipes: Mapping[str, Results]) -> dict[str, Any]:
    return {
        "machine": dict(machine),
        "recipes": {
            name: {
                "corpus": results.corpus,
                "item": results.item,
                "rows": [_row_json(row) for row in results.rows],
                "seconds_per_item": [
                    {"label": each.label, "cpu": each.cpu.tolist(), "wall": each.wall.tolist()}
                    for each in results.timings
                ],
            }
            for name, results in recipes.items()
        },
    }


def _row_json(row: Row) -> dict[str, Any]:
    measured = not math.isnan(row.median)
    return {
        "label": row.label,
        "unit": row.unit,
        "median": row.median if measured else None,
        "values": np.ravel(row.values).tolist() if measured else [],
        "target": row.target and dataclasses.asdict(row.target),
        "result": row.verdict or None,
    }


def _row_cells(row: Row) -> list[str]:
    values = np.ravel(row.values)
    median = "" if math.isnan(row.median) else format_number(row.median) + row.unit
    spread = (
        f"{format_number(values.min())} to {format_number(values.max())}" if len(values) > 1 else ""
    )
    target = f"{row.target.comparison} {row.target.bound:.3g}{row.unit}" if row.target else ""
    return [row.label, median, spread, target, row.verdict]


def _rate_cells(timing: Timing) -> list[str]:
    cpu, wall = float(np.median(timing.cpu)), float(np.median(timing.wall))
    return [
        timing.label,
        format_number(1 / cpu),
        format_number(1000 * cpu),
        format_number(1000 * wall),
    ]


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
