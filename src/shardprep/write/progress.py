"""What a job tells whoever is watching it."""

from dataclasses import dataclass


class Progress:
    """Hears how a job is going, and does nothing. Override what you want to show."""

    def scanned(self, inputs: int) -> None:
        """The scan has found this many inputs so far."""

    def started(self, inputs: int, done: int) -> None:
        """Encoding starts. Earlier runs did `done` of the inputs."""

    def advanced(self, done: int, rejected: int) -> None:
        """The totals so far."""

    def warned(self, message: str) -> None:
        """Something that the user should know, but that does not stop the job."""


@dataclass(frozen=True)
class ProgressInRows(Progress):
    """Where an input is a span of a file, the user thinks of its rows."""

    watcher: Progress
    rows_per_input: float

    def started(self, inputs: int, done: int) -> None:
        self.watcher.started(round(inputs * self.rows_per_input), round(done * self.rows_per_input))

    def advanced(self, done: int, rejected: int) -> None:
        self.watcher.advanced(round(done * self.rows_per_input), rejected)

    def warned(self, message: str) -> None:
        self.watcher.warned(message)


@dataclass(frozen=True)
class Summary:
    """A finished dataset or part, and what this run did for it."""

    samples: int
    rejected: int
    shards: int
    bytes: int
    shards_built: int = 0
    """By this run. The others were there already."""
    compressed_share: float | None = None
    """About what share of `bytes` zstd would leave, if this run wrote uncompressed shards."""
    passed_over: int = 0
    """Files in the source that are not inputs."""
    warnings: tuple[str, ...] = ()
    report: tuple[str, ...] = ()
    """What the recipe has to say, such as how many patches a mask kept."""
    added: int | None = None
    """The samples that an append added."""
    part: str | None = None
    """As `I/N`. The totals are then those of that part."""
