"""The package's one retry loop, and which errors are worth another try."""

import random
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from shardprep.errors import StorageError

Result = TypeVar("Result")

DISK_PAUSES: tuple[float, ...] = (0.05, 0.2, 0.8)
FIRST_PAUSE, GROWTH, LONGEST_PAUSE = 0.1, 3, 15.0

_PERMANENT_ERRORS = (
    FileNotFoundError,
    ImportError,
    IsADirectoryError,
    NotADirectoryError,
    NotImplementedError,
    PermissionError,
    StorageError,
    TypeError,
)
_PERMANENT_STATUSES = {*range(400, 500), 501, 505} - {408, 409, 423, 425, 429, 499}
_THROTTLING_STATUSES = (429, 503)
# S3 gives these the status 400, although the same request may succeed.
_THROTTLING_CODES = ("KMS.ThrottlingException", "SlowDown", "Throttling", "ThrottlingException")
_TRANSIENT_CODES = (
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


def retry_with_backoff(
    request: Callable[[], Result],
    max_retries: int,
    cancelled: threading.Event | None = None,
    *,
    permanent: Callable[[Exception], bool] | None = None,
    pause: Callable[[int], float] | None = None,
) -> Result:
    """Call `request` until it succeeds, fails for good, or has been retried `max_retries` times.

    The last error is raised as it is. A try that a server throttles uses up only a third of a
    retry. Setting `cancelled` ends a pause with CancelledError. `permanent` and `pause` replace
    `is_permanent` and `pause_after`, which suit a remote server.
    """
    failures, budget = 0, max_retries * _THROTTLED_TRIES_PER_RETRY
    while not (cancelled and cancelled.is_set()):
        try:
            return request()
        except Exception as error:  # The back ends' errors share no other base class.
            failures += 1
            budget -= 1 if is_throttling(error) else _THROTTLED_TRIES_PER_RETRY
            if budget < 0 or (permanent or is_permanent)(error):
                raise
        (cancelled.wait if cancelled else time.sleep)((pause or pause_after)(failures))
    raise CancelledError


def retry_on_disk(read: Callable[[], Result]) -> Result:
    """Retry for a second after any OSError but a refusal. On NFS, even absence can pass."""
    return retry_with_backoff(
        read,
        len(DISK_PAUSES),
        permanent=lambda error: (
            isinstance(error, PermissionError) or not isinstance(error, OSError)
        ),
        pause=lambda failures: DISK_PAUSES[failures - 1],
    )


def pause_after(failures: int) -> float:
    """Return the seconds to wait before the next request. Six pauses make 14 to 27 seconds."""
    longest: float = min(FIRST_PAUSE * GROWTH ** min(failures - 1, 16), LONGEST_PAUSE)
    return longest * _JITTER.uniform(0.5, 1.0)


def is_permanent(error: Exception) -> bool:
    """Return whether the same request would fail in the same way again."""
    if s3_code_of(error) in _TRANSIENT_CODES + _THROTTLING_CODES:
        return False
    return isinstance(error, _PERMANENT_ERRORS) or status_of(error) in _PERMANENT_STATUSES


def is_throttling(error: Exception) -> bool:
    return status_of(error) in _THROTTLING_STATUSES or s3_code_of(error) in _THROTTLING_CODES


def status_of(error: BaseException) -> int | None:
    """Return the HTTP status behind an error, under any name that fsspec's back ends give it."""
    found = (getattr(error, name, None) for name in ("status", "status_code", "code"))
    from_s3: int | None = _s3_reply(error).get("ResponseMetadata", {}).get("HTTPStatusCode")
    return next((status for status in found if isinstance(status, int)), from_s3)


def s3_code_of(error: BaseException) -> str:
    return str(_s3_reply(error).get("Error", {}).get("Code", ""))


def _s3_reply(error: BaseException) -> dict[str, Any]:
    """Return the parsed reply. s3fs raises an OSError whose cause, botocore's error, holds it."""
    reply = getattr(error.__cause__, "response", None)
    return reply if isinstance(reply, dict) else {}
