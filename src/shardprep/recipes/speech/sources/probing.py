"""A look at the file or command behind a row: is it there, how large, and at what rate?"""

from functools import lru_cache, partial
from typing import NamedTuple

from shardprep.errors import BadInputError
from shardprep.interface import FileStamp
from shardprep.media.arrays import parse_ark_entry, probe_ark
from shardprep.media.audio import probe_audio
from shardprep.media.audio.reader import Native, probe_span
from shardprep.media.audio.span import Span
from shardprep.recipes.speech.sources.commands import Commands, is_command
from shardprep.recipes.speech.sources.entries import is_in_ark, shown
from shardprep.recipes.speech.sources.fields import AUDIO_TYPES, FieldSource
from shardprep.recipes.speech.sources.stamps import find_file
from shardprep.sources.stamps import with_faults_explained
from shardprep.sources.tables.join import Database, KeyedRow, Table
from shardprep.storage.prefetch import Fetch, Prefetcher
from shardprep.storage.urls import is_url


class Probe(NamedTuple):
    stamp: FileStamp | None
    size: int
    """About how many bytes the whole value has."""
    rate: int | None = None
    frames: int | None = None
    channels: int = 1
    seekable: bool = False
    guessed: bool = False
    """Whether the figures are those of another command, as this one has not run."""


class Prober:
    """Serves one field."""

    def __init__(
        self,
        field: FieldSource,
        commands: Commands,
        database: Database,
        prefetcher: Prefetcher[Probe],
        native: Native,
    ) -> None:
        self._native = native
        self._field, self._commands, self._prefetcher = field, commands, prefetcher
        self._first_output: Probe | None = None
        self._failed = Table(database, field.path)
        # Many rows point into one archive, and many segments into one recording.
        self._find_archive = lru_cache(64)(find_file)
        self._probe = lru_cache(256)(self._await) if field.segments else self._await

    def __call__(self, row: KeyedRow) -> Probe:
        if self._field.type == "hdf5":
            _, stamp = self._find_archive(self._field.roots, self._field.label)
            return Probe(stamp, int(row.value))
        if not row.value:
            raise BadInputError("no path follows the id")
        if self._field.type in AUDIO_TYPES and self._field.layout == "table":
            return self._run(row.value) if is_command(row.value) else self._probe(row.value)
        return self._probe(row.value)

    def fetches(self, row: KeyedRow) -> list[Fetch[Probe]]:
        """What a call with this row will wait for."""
        if self._field.type == "hdf5" or row.problem or not row.value or is_command(row.value):
            return []
        return [Fetch((self._field.name, row.value), 0, partial(self._look, row.value))]

    def _await(self, text: str) -> Probe:
        return self._prefetcher.result((self._field.name, text), partial(self._look, text))

    def _look(self, text: str) -> Probe:
        entry = parse_ark_entry(text) if is_in_ark(self._field, text) else None
        roots = self._field.roots
        path, stamp = self._find_archive(roots, entry.path) if entry else find_file(roots, text)
        if self._field.type == "npy":
            return Probe(stamp, stamp.size)
        file = Span.at(path, stamp.size) if is_url(path) else path
        try:
            if entry:
                size, rate = with_faults_explained(
                    path, lambda: probe_ark(file, entry.offset, self._native)
                )
                return Probe(stamp, size, rate)
            info = with_faults_explained(path, lambda: probe_audio(path, stamp.size, self._native))
        except BadInputError as error:
            raise BadInputError(f"{shown(text)}: {error}") from None
        size = info.frames * info.channels * info.sample_bytes
        return Probe(stamp, size, info.rate, info.frames, info.channels, info.seekable)

    def _run(self, text: str) -> Probe:
        """Commands are slow, so the scan runs them only until one has worked."""
        if failure := self._failed and self._failed.get(text):
            raise BadInputError(failure.value)
        if self._first_output:
            return self._first_output._replace(guessed=True)
        try:
            output = self._commands.output(text)
            self._first_output = self._describe(Span.of(output))
        except BadInputError as error:
            self._failed.add(KeyedRow(text, 0, f"{text}: {error}"))
            raise BadInputError(f"{text}: {error}") from None
        self._commands.keep(text, output)
        return self._first_output

    def _describe(self, output: Span) -> Probe:
        if self._field.type != "sound":
            return Probe(None, *probe_ark(output, None, self._native))
        info = probe_span(output, None, self._native)
        size = info.frames * info.channels * info.sample_bytes
        return Probe(None, size, info.rate, info.frames, info.channels)
