"""From an input to the values of its fields."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

from numpy.typing import NDArray

from shardprep.errors import BadInputError
from shardprep.interface import Input, Survey
from shardprep.media.arrays import ArkReader, Hdf5Reader, parse_ark_entry, read_npy
from shardprep.media.audio import Audio, Segment, Spool, cut, read_audio, resample, to_mono
from shardprep.recipes.speech.sources.entries import Entry, Sources, is_in_ark, shown
from shardprep.recipes.speech.sources.fields import FILE_TYPES, FieldSource
from shardprep.recipes.speech.sources.numbers import NUMBER_TYPES, parse_numbers
from shardprep.recipes.speech.sources.options import SourceOptions
from shardprep.recipes.speech.sources.random_arrays import parse_shape, random_array
from shardprep.recipes.speech.sources.remote_values import RemoteValues
from shardprep.recipes.speech.sources.stamps import find_again, read_stamped
from shardprep.recipes.speech.sources.turn_timing import Clock, place_turns
from shardprep.recipes.speech.sources.turns import Turns
from shardprep.sources.stamps import with_faults_explained
from shardprep.sources.tables.join import place
from shardprep.storage.prefetch import Fetch, Prefetcher
from shardprep.storage.urls import is_url

Decoded: TypeAlias = Audio | NDArray[Any]
Value: TypeAlias = Decoded | str | Turns


class UtteranceLoader:
    """Bad data is a `BadInputError`. I/O faults, changed files and mixed rates stop the job."""

    def __init__(self, options: SourceOptions, survey: Survey) -> None:
        self._options = options
        self._limits = limits = options.limits
        self._sources: Sources = survey.for_workers
        self._scratch = survey.scratch
        self._spool = Spool(survey.scratch)
        # The two readers share the allowance if both are needed.
        kinds = {field.type for field in self._sources.fields}
        both = "hdf5" in kinds and bool(kinds & {"kaldi_ark", "sound"})
        max_open = max(options.max_open_files // (2 if both else 1), 1)
        self._arks, self._hdf5 = ArkReader(max_open, limits), Hdf5Reader(max_open, limits)
        self._remote, self._prefetcher = RemoteValues(survey.scratch, limits), Prefetcher[Decoded]()

    def prefetch(self, inputs: Sequence[Input]) -> None:
        """Start on the values at URLs of the inputs that come next."""
        if self._sources.remote:
            self._prefetcher.expect(fetch for item in inputs for fetch in self._fetches(item))

    def _fetches(self, item: Input) -> Iterator[Fetch[Decoded]]:
        for field, entry in zip(self._sources.fields, item.payload or (), strict=False):
            if field.name not in self._sources.remote or field.type == "hdf5":
                continue
            if "file" in entry and "uses" not in entry:
                path = find_again(field.roots, item.files[entry["file"]])
                if is_url(path):
                    read = partial(self._decoded, field, entry, item)
                    yield Fetch((item.id, field.name), item.weight, read)

    def __call__(self, item: Input) -> dict[str, Value]:
        if item.problem:
            raise BadInputError(item.problem)
        entries = list(zip(self._sources.fields, item.payload, strict=True))
        values: dict[str, Value] = {}
        clock = None
        # Turns come last, as they are placed by the audio.
        for field, entry in sorted(entries, key=lambda pair: pair[0].type == "rttm"):
            try:
                rttm = field.type == "rttm"
                value = place_turns(entry, clock) if rttm else self._value(field, entry, item)
                if isinstance(value, Turns):
                    self._limits.check_shape((value.length, value.speakers))
            except BadInputError as error:
                raise BadInputError(f"{field.name}: {_origin(field, entry)}: {error}") from None
            if isinstance(value, Audio):
                self._sources.rates.check(field, value.rate, shown(entry["text"]), entry["line"])
                rate, frames = value.rate, len(value.samples)
                if clock is None:
                    self._options.check_duration(frames / rate)
                value = self._converted(value)
                clock = clock or Clock(rate, frames, value.rate, len(value.samples))
            values[field.name] = value
        return {field.name: values[field.name] for field, _ in entries}

    def _value(self, field: FieldSource, entry: Any, item: Input) -> Value:
        if field.type == "text":
            return str(entry)
        if field.type in NUMBER_TYPES:
            return parse_numbers(entry["text"], field.type)
        if field.type not in FILE_TYPES:
            shape = parse_shape(entry["text"], self._limits)
            return random_array(field.type, shape, self._options.seed, field.name, item.id)
        read = partial(self._decoded, field, entry, item)
        if "uses" in entry:
            return self._cut(entry, Segment(*entry["segment"]), read)
        return self._prefetcher.result((item.id, field.name), read)

    def _decoded(self, field: FieldSource, entry: Entry, item: Input) -> Decoded:
        """The whole value, or its segment if that can be read alone."""
        text = entry["text"]
        if "file" not in entry:
            return self._sources.commands.value(text, field.type)
        stamp = item.files[entry["file"]]
        path = find_again(field.roots, stamp)
        segment = Segment(*entry["segment"]) if "segment" in entry and "uses" not in entry else None
        if is_url(path) and field.type == "hdf5":
            copy = self._remote.copy_of(path, stamp)
            return with_faults_explained(copy, lambda: self._hdf5.read(copy, text, copied=True))
        if is_url(path):
            return self._remote.read(path, stamp, field, entry, segment)

        def read(path: str) -> Decoded:
            if field.type == "hdf5":
                return self._hdf5.read(path, text)
            if is_in_ark(field, text):
                inside = parse_ark_entry(text)
                return self._arks.read(path, inside.offset, inside.ranges)
            if field.type == "npy":
                return read_npy(path, self._limits)
            return read_audio(path, segment, self._limits)

        return read_stamped(path, stamp, read)

    def _cut(self, entry: Entry, segment: Segment, read: Callable[[], Decoded]) -> Audio:
        """A segment of a recording that can only be decoded from its start."""

        def decode() -> Audio:
            if not isinstance(value := read(), Audio):
                raise BadInputError("it is an array, not audio")
            return value

        if entry["uses"] == 1:
            return cut(decode(), segment)
        key = f"{entry['line']} {entry['text']}"
        return with_faults_explained(
            self._scratch, lambda: self._spool.cut(key, decode, segment, entry["uses"])
        )

    def _converted(self, audio: Audio) -> Audio:
        if self._options.mono:
            audio = to_mono(audio)
        return resample(audio, self._options.resample) if self._options.resample else audio


def _origin(field: FieldSource, entry: Any) -> str:
    if field.type in ("hdf5", "rttm"):
        return field.label
    return shown(entry["text"]) if field.type in FILE_TYPES else place(field.label, entry["line"])
