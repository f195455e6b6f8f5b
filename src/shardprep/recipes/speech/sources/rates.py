"""One sample rate for each audio field."""

from shardprep.errors import SourceError
from shardprep.recipes.speech.sources.fields import FieldSource
from shardprep.sources.tables.join import place
from shardprep.storage.urls import redact


class Rates:
    def __init__(self, resample: int | None) -> None:
        self._resample = resample
        self._firsts: dict[str, str] = {}
        self.by_field: dict[str, int] = {}
        """After resampling."""

    def check(self, field: FieldSource, rate: int, entry: str, line: int) -> None:
        """The first audio of a field sets its rate, which all the rest must have."""
        if field.name not in self.by_field:
            self.by_field[field.name] = self._resample or rate
            self._firsts[field.name] = f"{entry} (line {line})" if line else entry
        elif not self._resample and rate != (first := self.by_field[field.name]):
            raise SourceError(
                f"{place(redact(field.path), line)}: {entry} is {rate} Hz, but "
                f"{self._firsts[field.name]} is {first} Hz.\n"
                f"Pass --resample {min(rate, first)} to convert them all."
            )
