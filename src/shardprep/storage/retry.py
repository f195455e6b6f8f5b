"""Trying again after a fault that may pass."""

import time
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")

PAUSES = (0.05, 0.2, 0.8)


def with_retries(
    action: Callable[[], Result],
    passing: type[Exception] = OSError,
    lasting: tuple[type[Exception], ...] = (),
) -> Result:
    """Call `action` until it raises no `passing` error. A `lasting` one is raised at once."""
    for pause in PAUSES:
        try:
            return action()
        except lasting:
            raise
        except passing:
            time.sleep(pause)
    return action()
