"""Encoding some inputs in memory, to see what they come to."""

import time
from collections.abc import Sequence

from shardprep.format.shard_writer import ShardWriter
from shardprep.interface import Encoder, Recipe
from shardprep.write.sampling import Pick, scale_up
from shardprep.write.settings import Settings
from shardprep.write.shard import write_inputs

_LOOK_EVERY = 16
_ENOUGH_ANYWAY = 512  # Until then, or for a few seconds, a rare kind of input may yet turn up.
_LEAST_SECONDS, _MOST_SECONDS = 3.0, 60.0
_WANTED_ERROR = 0.04


class _Nowhere:
    def write(self, data: bytes | memoryview, /) -> None:
        pass


class Trial:
    """What each input that has been tried came to. `weight` is that of all inputs."""

    def __init__(self, recipe: Recipe, settings: Settings, encoder: Encoder, weight: float) -> None:
        self.writer = ShardWriter(
            _Nowhere(),
            0,
            blocks=recipe.blocks,
            numbered=recipe.numbered,
            compress=settings.compress,
        )
        self._encoder, self._weight = encoder, weight
        self.tried: list[Pick] = []
        self.bytes: list[int] = []
        self.rows: list[int] = []
        self.seconds: list[float] = []

    def add(self, pick: Pick) -> None:
        size, rows, start = self.writer.totals.bytes, self.writer.rows, time.monotonic()
        sum(write_inputs(self.writer, self._encoder, [pick.item]))
        self.tried.append(pick)
        self.bytes.append(self.writer.totals.bytes - size)
        self.rows.append(self.writer.rows - rows)
        self.seconds.append(time.monotonic() - start)

    def run(self, picks: Sequence[Pick]) -> None:
        """Goes on for as long as the inputs differ too much for those so far to tell."""
        start = time.monotonic()
        for count, pick in enumerate(picks, 1):
            self.add(pick)
            spent = time.monotonic() - start
            if spent > _MOST_SECONDS and pick.weight:
                return
            patient = count < 2 * _LOOK_EVERY or (spent < _LEAST_SECONDS and count < _ENOUGH_ANYWAY)
            if not (patient or count % _LOOK_EVERY) and self.scaled(self.bytes)[1] < _WANTED_ERROR:
                return

    def scaled(self, values: Sequence[float]) -> tuple[float, float]:
        return scale_up(self.tried, values, self._weight)
