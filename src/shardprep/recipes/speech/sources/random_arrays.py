"""Random values that depend on the seed, the field and the id alone."""

import hashlib
import json
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardprep.errors import BadInputError
from shardprep.interface.limits import Limits
from shardprep.recipes.speech.sources.numbers import parse_numbers

_MOST_AXES = 32


def integer_bounds(kind: str) -> tuple[int, int] | None:
    """L and H, if the type is `rand_int_L_H`."""
    match = re.fullmatch(r"rand_int_(-?[0-9]{1,20})_(-?[0-9]{1,20})", kind)
    return (int(match[1]), int(match[2])) if match else None


def parse_shape(text: str, limits: Limits) -> list[int]:
    try:
        shape: list[int] = parse_numbers(text, "csv_int").tolist()
    except BadInputError:
        shape = []
    if not 0 < len(shape) <= _MOST_AXES or min(shape) < 0:
        raise BadInputError(f"{text[:40]!r} is not a shape, such as 3,4")
    limits.check_shape(shape)
    return shape


def random_array(kind: str, shape: list[int], seed: int, name: str, key: str) -> NDArray[Any]:
    digest = hashlib.sha256(json.dumps([seed, name, key]).encode()).digest()
    generator = np.random.default_rng(int.from_bytes(digest, "little"))
    if bounds := integer_bounds(kind):
        return generator.integers(bounds[0], bounds[1], shape, np.int64)
    return generator.standard_normal(shape, np.float32)
