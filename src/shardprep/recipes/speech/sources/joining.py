"""Joining the sources by id, into one input for each utterance."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from shardprep.errors import BadInputError, OptionError, SourceError
from shardprep.interface import FileStamp, Input
from shardprep.interface.limits import Limits
from shardprep.media.audio.reader import Native
from shardprep.recipes.speech.sources.audio_folder import TRANSCRIPT_SUFFIXES
from shardprep.recipes.speech.sources.entries import Entry, Sources, is_in_ark, shown
from shardprep.recipes.speech.sources.fields import FILE_TYPES, FieldSource
from shardprep.recipes.speech.sources.listings import Listing
from shardprep.recipes.speech.sources.options import SourceOptions
from shardprep.recipes.speech.sources.probing import Probe, Prober
from shardprep.recipes.speech.sources.random_arrays import parse_shape
from shardprep.recipes.speech.sources.segments import Excerpt
from shardprep.recipes.speech.sources.weights import FIELD_OVERHEAD, RECORD_OVERHEAD, stored_size
from shardprep.sources.tables.join import Database, KeyedRow, place
from shardprep.storage.prefetch import Fetch, Prefetcher


@dataclass
class _Utterance:
    """What its fields share, as they are described in turn."""

    excerpt: Excerpt | None
    files: list[FileStamp]
    audio: Probe | None = None
    """The first, whose rate places the turns and whose duration is checked."""


class Join:
    def __init__(
        self,
        listings: list[Listing],
        sources: Sources,
        options: SourceOptions,
        database: Database,
        prefetcher: Prefetcher[Probe],
        native: Native,
    ) -> None:
        self._listings, self._rates, self._options = listings, sources.rates, options
        self._remote = [listing for listing in listings if listing.field.name in sources.remote]
        self._probers = {
            field.name: Prober(field, sources.commands, database, prefetcher, native)
            for field in sources.fields
            if field.type in FILE_TYPES
        }

    def fetches_for(self, first: KeyedRow) -> Iterator[Fetch[Probe]]:
        for listing in self._remote:
            key = next(iter(first.value.split()), "") if listing.segments else first.id
            if row := listing.table.get(key):
                yield from self._probers[listing.field.name].fetches(row)

    def input_for(self, row: KeyedRow) -> Input:
        first = self._listings[0]
        source = row.value
        if first.field.layout != "folder":
            source = f"{place(first.utterances.label, row.line)} ({row.id})"
        try:
            if row.problem:
                raise BadInputError(row.problem)
            return Input(row.id, source, *self._describe(row))
        except BadInputError as error:
            return Input(row.id, source, problem=str(error))

    def _describe(self, first: KeyedRow) -> tuple[int, tuple[FileStamp, ...], list[Any]]:
        segments = self._listings[0].segments
        excerpt = segments.excerpt(first) if segments else None
        # All ids are looked up before any file is opened or any command is run.
        rows = [self._row_in(listing, first, excerpt) for listing in self._listings]
        weight = RECORD_OVERHEAD + FIELD_OVERHEAD * len(rows)
        payload: list[Any] = []
        utterance = _Utterance(excerpt, [])
        for listing, row in zip(self._listings, rows, strict=True):
            try:
                entry, size = self._entry(listing, row, utterance)
            except BadInputError as error:
                raise BadInputError(f"{listing.field.name}: {error}") from None
            payload.append(entry)
            weight += size
        audio = utterance.audio
        if not self._rates.by_field:
            refuse_without_audio(self._listings, self._options)
        elif audio and audio.seekable and audio.frames and audio.rate and not excerpt:
            # The loader checks all durations. Those known here need not be decoded first.
            self._options.check_duration(audio.frames / audio.rate)
        return weight, tuple(utterance.files), payload

    def _entry(self, listing: Listing, row: KeyedRow, utterance: _Utterance) -> tuple[Any, int]:
        """What the plan keeps of one field, and about how many bytes its value will take."""
        field, excerpt, audio = listing.field, utterance.excerpt, utterance.audio
        if listing.rttm:
            cut = excerpt if excerpt and row.id == excerpt.recording else None
            turns = listing.rttm.entry(row.id, cut, audio.rate if audio else None)
            return turns, 24 * len(turns["turns"])
        if field.type in FILE_TYPES:
            cut = excerpt if listing.segments else None
            probe = self._checked_probe(field, row, cut)
            utterance.audio = audio or (probe if probe.rate else None)
            entry = _file_entry(listing, row, probe, cut, utterance.files)
            return entry, stored_size(probe, cut, self._options)
        if field.type == "text":
            return row.value, len(row.value)
        return Entry(text=row.value, line=row.line), _numbers_size(field, row, self._options.limits)

    def _checked_probe(self, field: FieldSource, row: KeyedRow, cut: Excerpt | None) -> Probe:
        probe = self._probers[field.name](row)
        if probe.rate and not probe.guessed:
            self._rates.check(field, probe.rate, shown(row.value), row.line)
        if probe.seekable and probe.frames and probe.rate and not cut:
            self._options.limits.check_audio(probe.frames, probe.rate, probe.channels)
        return probe

    def _row_in(self, listing: Listing, first: KeyedRow, excerpt: Excerpt | None) -> KeyedRow:
        field, table = listing.field, listing.table
        if excerpt and (listing.segments or listing.rttm):
            row = table.get(excerpt.recording)
            if not row and not (listing.rttm and (row := table.get(first.id))):
                raise BadInputError(
                    f"{field.name}: the recording {excerpt.recording!r} is not in {field.label}"
                )
        elif listing is self._listings[0]:
            return first
        elif not (row := table.follow(first.id)):
            raise BadInputError(f"{field.name}: {_absence(field, first.id)}")
        if row.problem:
            where = f"{place(field.label, row.line)}: " if row.line else ""
            raise BadInputError(f"{field.name}: {where}{row.problem}")
        return row


def _file_entry(
    listing: Listing, row: KeyedRow, probe: Probe, excerpt: Excerpt | None, files: list[FileStamp]
) -> Entry:
    entry = Entry(text=row.id if listing.field.type == "hdf5" else row.value, line=row.line)
    if probe.stamp:
        entry["file"] = len(files)
        files.append(probe.stamp)
        if listing.field.type == "hdf5" or is_in_ark(listing.field, row.value):
            entry["size"] = probe.size
    if excerpt and listing.segments:
        entry["segment"] = [excerpt.start, excerpt.end, excerpt.channel]
        if not probe.seekable:
            entry["uses"] = listing.segments.uses(excerpt.recording)
    return entry


def _numbers_size(field: FieldSource, row: KeyedRow, limits: Limits) -> int:
    if not field.type.startswith("rand_"):
        return 4 * (row.value.count("," if field.type.startswith("csv") else " ") + 1)
    try:
        return 4 * math.prod(parse_shape(row.value, limits))
    except BadInputError as error:
        raise BadInputError(f"{place(field.label, row.line)}: {error}") from None


def _absence(field: FieldSource, key: str) -> str:
    if field.layout != "folder":
        return f"the id {key!r} is not in {field.label}"
    if field.name == "speaker":
        return f"{key!r} has no *.trans.txt beside it, as other files do"
    suffixes = ", ".join(TRANSCRIPT_SUFFIXES)
    return f"{key!r} has no transcript beside it ({suffixes} or *.trans.txt), as other files do"


def refuse_without_audio(listings: list[Listing], options: SourceOptions) -> None:
    if options.min_duration is not None or options.max_duration is not None:
        raise OptionError(
            "--min-duration and --max-duration measure audio, and no source holds any.\n"
            "Leave them out, or add the audio, as in --data wav.scp,speech,sound."
        )
    for listing in listings:
        if listing.rttm and listing.rttm.in_seconds:
            raise SourceError(
                f"{listing.field.path} gives turns in seconds, and no source holds the audio "
                "that would give their rate and length.\n"
                "Add it, as in --data wav.scp,speech,sound."
            )
