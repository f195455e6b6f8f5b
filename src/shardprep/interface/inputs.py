"""What a recipe finds when it scans a source."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class FileStamp(NamedTuple):
    """A file as the scan saw it, by which a later change is noticed."""

    path: str
    size: int
    modified_ns: int


class Input(NamedTuple):
    """One piece of work. The plan stores it, and a worker turns it into samples."""

    id: str
    """Unique in the source. Of two inputs with one id, the later is rejected."""
    source: str
    """Where the user can find it: `cats/a.jpg`, or `train.csv line 12`."""
    weight: int = 0
    """About how many bytes its samples will take. Shards are cut by this."""
    files: tuple[FileStamp, ...] = ()
    payload: Any = None
    """Anything else that the encoder needs, as JSON values."""
    problem: str | None = None
    """The reason to reject it, if the scan can already tell."""


@dataclass
class Survey:
    """What a scan learns about the source as a whole."""

    output: str | None = None
    """The real path of the output folder, which is never an input."""
    facts: dict[str, Any] = field(default_factory=dict)
    """JSON values for the encoder and the collator. The manifest keeps them."""
    passed_over: int = 0
    """Files that are neither inputs nor rejections, such as notes beside images."""
    warnings: list[str] = field(default_factory=list)
