"""What is known of a file without reading it."""

from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

# The names under which fsspec's back ends report the time of the last change.
_TIME_NAMES = ("LastModified", "last_modified", "mtime", "updated", "modificationTime", "created")


class SourceStat(NamedTuple):
    size: int
    modified_ns: int
    """At a URL it is in whole seconds, or 0 if the server does not tell."""
    is_folder: bool = False


FOLDER = SourceStat(0, 0, True)


def stat_of(info: Mapping[str, Any]) -> SourceStat:
    """From one of fsspec's descriptions of a file."""
    if info["type"] == "directory":
        return FOLDER
    time = next((info[name] for name in _TIME_NAMES if info.get(name)), None)
    return SourceStat(int(info["size"] or 0), whole_seconds_ns(time))


def whole_seconds_ns(time: object) -> int:
    """S3 lists milliseconds, and leaves them out when it is asked for one object."""
    if isinstance(time, str):
        time = _parsed(time)
    if isinstance(time, datetime):
        time = time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    if not isinstance(time, int | float):
        return 0
    return int(time / 1000 if time > 1e11 else time) * 10**9  # HDFS counts milliseconds.


def _parsed(text: str) -> datetime | None:
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        try:
            return parse(text)
        except ValueError:
            continue
    return None
