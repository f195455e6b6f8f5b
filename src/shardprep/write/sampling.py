"""Choosing inputs to try in proportion to their weight, and scaling up what they gave."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shardprep.interface import Input
from shardprep.write.plan import Plan

_GOLDEN_RATIO = 0.6180339887498949


class Pick(NamedTuple):
    position: int
    item: Input
    weight: float
    """0 if the scan has rejected it."""
    reach: float
    """The weight that each of the picks so far stands for."""


def pick_inputs(plan: Plan, positions: range, draws: int) -> tuple[list[Pick], float]:
    """Distinct inputs, of which any first few are spread evenly, and the weight of all."""
    total = usable = 0
    for _, _, weight in _weighed(plan, positions):
        total, usable = total + weight, usable + bool(weight)
    # Rejected inputs get their share of the picks too, so that a dry run shows how many there are.
    typical = total / usable if usable else 1.0
    length = typical * len(positions)
    points = sorted((draw * _GOLDEN_RATIO % 1 * length, draw) for draw in range(1, draws + 1))
    picks, passed, at = {}, 0.0, 0
    for position, item, weight in _weighed(plan, positions):
        passed, first = passed + (weight or typical), at
        while at < draws and points[at][0] < passed:
            at += 1
        if at > first:
            draw = min(draw for _, draw in points[first:at])
            picks[draw] = Pick(position, item, weight, length / draw)
    return [picks[draw] for draw in sorted(picks)], total


def _weighed(plan: Plan, positions: range) -> Iterator[tuple[int, Input, int]]:
    repeats = map(int, plan.duplicates[0, plan.duplicates[0] >= positions.start])
    repeat = next(repeats, None)
    for position in positions:
        item = plan.paged[position]
        if position == repeat:
            item, repeat = item._replace(problem="its id is taken"), next(repeats, None)
        yield position, item, 0 if item.problem is not None else max(item.weight, 1)


def scale_up(tried: Sequence[Pick], values: Sequence[float], total: float) -> tuple[float, float]:
    """The sum of a value over all inputs, and its standard error as a share of it."""
    weights, found = np.array([pick.weight for pick in tried], float), np.array(values, float)
    known, untried = float(found.sum()), total - float(weights.sum())
    weights, found = weights[weights > 0], found[weights > 0]
    if untried <= 0 or not len(weights):
        return known, math.inf if untried > 0 else 0.0
    # A heavy input was sure to be picked, so it speaks for few others.
    reach = min(pick.reach for pick in tried)
    shares = np.maximum(reach - weights, reach / 100)
    shares /= shares.sum()
    ratios = found / weights
    mean = float(shares @ ratios)
    error = float(np.linalg.norm(shares * (ratios - mean))) * math.sqrt(untried * total)
    whole = known + untried * mean
    return whole, error / whole if whole else math.inf
