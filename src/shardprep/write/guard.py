"""Surviving a decoder that crashes or hangs.

A worker runs its decoders itself, which is fast, under an alarm that ends it if one hangs. A shard
whose worker died is built again with every input decoded in a further process.
"""

import functools
import pickle
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from shardprep import storage
from shardprep.interface import Encoder, Input
from shardprep.isolation import Isolated
from shardprep.write.shard import Assignment, Result, encode_input

_for_good = ExitStack()


def unpack_assignment(packed: bytes) -> Assignment:
    """In a worker, which reaches URLs with the job's options from here on."""
    assignment: Assignment = pickle.loads(packed)
    _for_good.close()
    _for_good.enter_context(storage.use_options(assignment.remote))
    return assignment


@contextmanager
def isolated_encoder(packed_assignment: bytes, seconds: float) -> Iterator[Encoder]:
    with Isolated(functools.partial(_listing_encoder, packed_assignment), seconds) as call:
        call.start()
        yield lambda item: call(item.source, item)


def _listing_encoder(packed_assignment: bytes) -> Callable[[Input], list[Result]]:
    assignment = unpack_assignment(packed_assignment)
    encoder = assignment.recipe.encoder(assignment.source, assignment.survey)
    return lambda item: list(encode_input(encoder, item))


class Alarmed:
    """An encoder whose process ends if an input takes too long, even with the GIL held."""

    def __init__(self, encoder: Encoder, seconds: float) -> None:
        self._encoder = encoder
        self._seconds = seconds
        self.prefetch = getattr(encoder, "prefetch", None)

    def __call__(self, item: Input) -> Iterator[Result]:
        signal.setitimer(signal.ITIMER_REAL, self._seconds)
        try:
            yield from self._encoder(item)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
