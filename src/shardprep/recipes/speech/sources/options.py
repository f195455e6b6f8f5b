"""The options that decide what is read."""

from dataclasses import dataclass

from shardprep.errors import BadInputError
from shardprep.interface.limits import USUAL, Limits


@dataclass(frozen=True)
class SourceOptions:
    data: tuple[tuple[str, str, str], ...] = ()
    """The path, name and type of each `--data`."""
    resample: int | None = None
    mono: bool = False
    min_duration: float | None = None
    """In seconds, of the first audio field. The bounds themselves are allowed."""
    max_duration: float | None = None
    allow_commands: bool = False
    command_timeout: float = 600.0
    seed: int = 0
    encoding: str | None = None
    max_open_files: int = 64
    limits: Limits = USUAL

    def check_duration(self, seconds: float) -> None:
        if self.min_duration is not None and seconds < self.min_duration:
            raise BadInputError(
                f"it lasts {seconds:g} s, less than --min-duration {self.min_duration:g}"
            )
        if self.max_duration is not None and seconds > self.max_duration:
            raise BadInputError(
                f"it lasts {seconds:g} s, more than --max-duration {self.max_duration:g}"
            )
