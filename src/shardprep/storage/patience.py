"""How long to wait for a remote request, and when to make it again."""

import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from shardprep.errors import StorageError

Result = TypeVar("Result")

FIRST_PAUSE, GROWTH, LONGEST_PAUSE = 0.1, 3, 15.0
_GLANCE = 0.04  # Seconds between looks at the event that cancels.
_LASTING_ERRORS = (
    FileNotFoundError,
    ImportError,
    IsADirectoryError,
    NotADirectoryError,
    NotImplementedError,
    PermissionError,
    StorageError,
    TypeError,
)
_LASTING_STATUSES = {*range(400, 500), 501, 505} - {408, 409, 423, 425, 429, 499}
_THROTTLING_STATUSES = (429, 503)
# S3 gives these the status 400, although the same request may succeed.
_THROTTLING_CODES = ("KMS.ThrottlingException", "SlowDown", "Throttling", "ThrottlingException")
_PASSING_CODES = (
    "BadDigest",
    "ConnectionClosedByRequester",
    "IncompleteBody",
    "RequestTimeout",
    "RequestTimeoutException",
    "XAmzContentSHA256Mismatch",
)
_THROTTLED_TRIES_PER_RETRY = 3  # A bucket can take minutes to scale up to a new load.
# Not the global generator: that is the user's to seed, and ranks seeded alike would retry alike.
_JITTER = random.SystemRandom()


class CancelledError(StorageError):
    """The caller no longer wants the result."""


def _s3_reply(error: BaseException) -> dict[str, Any]:
    """s3fs raises an OSError whose cause, botocore's error, holds the parsed reply."""
    reply = getattr(error.__cause__, "response", None)
    return reply if isinstance(reply, dict) else {}


def s3_code_of(error: BaseException) -> str:
    return str(_s3_reply(error).get("Error", {}).get("Code", ""))


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind an error, under the names that fsspec's back ends give it."""
    found = (getattr(error, name, None) for name in ("status", "status_code", "code"))
    from_s3: int | None = _s3_reply(error).get("ResponseMetadata", {}).get("HTTPStatusCode")
    return next((status for status in found if isinstance(status, int)), from_s3)


def is_throttling(error: Exception) -> bool:
    return status_of(error) in _THROTTLING_STATUSES or s3_code_of(error) in _THROTTLING_CODES


def is_lasting(error: Exception) -> bool:
    if s3_code_of(error) in _PASSING_CODES + _THROTTLING_CODES:
        return False
    return isinstance(error, _LASTING_ERRORS) or status_of(error) in _LASTING_STATUSES


def pause_after(failures: int) -> float:
    """Seconds to wait before the next try. Six pauses make 14 to 27 seconds."""
    longest: float = min(FIRST_PAUSE * GROWTH ** min(failures - 1, 16), LONGEST_PAUSE)
    return longest * _JITTER.uniform(0.5, 1.0)


def persist(
    attempt: Callable[[], Result], retries: int, cancelled: threading.Event | None
) -> Result:
    """Call `attempt` until it succeeds, fails for good, or has been retried `retries` times.

    A try that the server throttles uses up only a third of a retry.
    """
    failures, budget = 0, retries * _THROTTLED_TRIES_PER_RETRY
    while not (cancelled and cancelled.is_set()):
        try:
            return attempt()
        except Exception as error:  # The back ends' errors share no other base class.
            failures += 1
            budget -= 1 if is_throttling(error) else _THROTTLED_TRIES_PER_RETRY
            if budget < 0 or is_lasting(error):
                raise
        (cancelled.wait if cancelled else time.sleep)(pause_after(failures))
    raise CancelledError


def wait_for(future: Future[Result], timeout: float, cancelled: threading.Event | None) -> Result:
    """The future's result. If the wait ends in any other way, the future is cancelled."""
    deadline = time.monotonic() + timeout
    try:
        while (left := deadline - time.monotonic()) > 0:
            try:
                future.exception(min(left, _GLANCE) if cancelled else min(left, 3600))
            except TimeoutError:
                if cancelled and cancelled.is_set():
                    raise CancelledError from None
            else:
                return future.result()
        raise TimeoutError(f"no complete reply within {timeout:g} s")
    finally:
        future.cancel()


def in_thread(action: Callable[[], Result]) -> Future[Result]:
    """Run a call that nothing can interrupt on a thread that can be left behind."""
    future: Future[Result] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(action())
        except BaseException as error:
            future.set_exception(error)

    # An executor would make the interpreter wait for a stalled call when it exits.
    threading.Thread(target=run, name="shardprep-request", daemon=True).start()
    return future
