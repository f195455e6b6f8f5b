"""Our speed over another's, from runs that were made side by side."""

from statistics import median

import numpy as np

from scripts.peers.names import COPY, DECODING, OURS
from scripts.peers.racing import best_of

# With less of a job left once its start-up is taken off, that would be mostly noise.
_LEAST_SHARE = 1 / 3


def speed_up(
    runs: list[dict], clock: str, cores: int = 1, cache: str = "warm", over: str | None = None
) -> tuple[str, np.ndarray]:
    """The rival, by default the fastest peer, and a ratio for each round.

    A ratio is NaN where a job was too short beside its start-up.
    """
    best = best_of(runs, cores=cores, cache=cache)
    peers = (name for name in best if name not in (OURS, COPY, DECODING))
    rival = over or min(peers, key=lambda name: median(best[name][clock]))
    theirs, ours = (np.array(best[name][clock]) for name in (rival, OURS))
    share = np.divide(best[OURS]["cpu"], best[OURS].get("cpu_with_start_up", best[OURS]["cpu"]))
    return rival, np.where(share < _LEAST_SHARE, np.nan, theirs / ours)
