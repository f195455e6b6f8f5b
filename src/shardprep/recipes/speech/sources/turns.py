"""Who speaks when."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Turns(NamedTuple):
    """Stands for a (length, speakers) array of 0 and 1, which is far larger."""

    length: int
    speakers: int
    spans: NDArray[np.int64]
    """A row of start, stop and speaker for each turn: half-open, and within the length."""
