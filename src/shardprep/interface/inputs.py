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
    row: int | None = None
    """The row number with which `id` begins, if it has no other. An append renumbers it."""


@dataclass
class Survey:
    """What a scan is told of the job, and what it learns of the source as a whole."""

    output: str | None = None
    """The real path of the output folder, which is never an input."""
    scratch: str = ""
    """A folder that the scan and the workers may make and share. It goes when the run ends."""
    limit: int | None = None
    """`--limit`. It is applied to inputs, so only a scan whose inputs hold many rows needs it."""
    shard_size: int | None = None
    """`--shard-size`, which an input of many rows should not exceed."""
    input_timeout: float = 600.0
    """The seconds that a decoder may spend on one input, if the scan has to call one."""
    facts: dict[str, Any] = field(default_factory=dict)
    """JSON values for the encoder and the collator. The manifest keeps them."""
    assets: dict[str, bytes] = field(default_factory=dict)
    """Small files for readers, such as a tokenizer. Add them before the first input."""
    for_workers: Any = None
    """Anything else that the encoder needs, such as a tokenizer. It is pickled, never stored."""
    rows: int | None = None
    """About how many rows there are, if each input holds many."""
    sequential: bool = False
    """Whether reaching an input means reading all before it, as in a compressed file."""
    earlier: list[Any] = field(default_factory=list)
    """With `--append`, the `mark` of each job so far. A numbered scan lists only what they lack."""
    mark: Any = None
    """JSON values by which a later, numbered scan knows how far into which file this one read."""
    continues: int | None = None
    """Which of `earlier` stopped where this scan starts, if it starts inside a file."""
    passed_over: int = 0
    """Files that are neither inputs nor rejections, such as notes beside images."""
    warnings: list[str] = field(default_factory=list)
