"""Our speed over another's, from runs that were made side by side."""

from statistics import median

import numpy as np

from scripts.peers.names import COPY, DECODING, OURS
from scripts.peers.racing import best_of


def speed_up(
    runs: list[dict], clock: str, cores: int = 1, cache: str = "warm", over: str | None = None
) -> tuple[str, np.ndarray]:
    """The rival, by default the fastest peer, and a ratio for each round.

    A ratio is NaN where a job was so short that taking its start-up off left nothing.
    """
    best = best_of(runs, cores=cores, cache=cache)
    peers = (name for name in best if name not in (OURS, COPY, DECODING))
    rival = over or min(peers, key=lambda name: median(best[name][clock]))
    theirs, ours = (np.array(best[name][clock]) for name in (rival, OURS))
    return rival, np.where((theirs > 0) & (ours > 0), theirs / ours, np.nan)
