"""Planning and loading the utterances of any source that gives rows: tables, archives, patterns.

A row has the fields that a Kaldi folder of the same files would have. In the plan, its values are
`text`, `speaker`, `segment` and `uses` as in a Kaldi entry, and its other columns as `metadata`.
The rows of a table that holds its audio are only counted, and a worker reads their columns.
"""

import itertools
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

from shardprep.codecs.audio import Audio, Segment, cut, decode_audio
from shardprep.codecs.audio.mp3 import mp3_info
from shardprep.codecs.views import ByteView
from shardprep.errors import BadInputError, OptionError, SourceError, StorageError
from shardprep.interface import Input, InputRun, Survey
from shardprep.interface.records import reads_as_released
from shardprep.recipes.speech.collate import METADATA
from shardprep.recipes.speech.columns import (
    SCHEMA,
    TEXT_ROLES,
    columns_of,
    keys_for,
    pop_excerpt,
    pop_text,
)
from shardprep.recipes.speech.decoding import AudioDecoder, AudioPlace, AudioProber, converted
from shardprep.recipes.speech.options import SpeechOptions
from shardprep.sources.blobs import BlobReader, location_of, read_blob
from shardprep.sources.cells import CellTable
from shardprep.sources.detect import recognize
from shardprep.sources.kaldi.model import Probe
from shardprep.sources.layouts.lhotse import CHANNEL, LhotseCuts
from shardprep.sources.manifests import TableSource
from shardprep.sources.model import HEAD_BYTES, Blob, ReadHead, Row, Source, withheld_suffix
from shardprep.sources.reading import OpenRow, RowReader
from shardprep.sources.sidecars import parse_sidecar
from shardprep.sources.stamps import exists
from shardprep.sources.tables import TableFile, open_columnar
from shardprep.sources.tables.columns import show, show_all
from shardprep.storage import join_path, redact
from shardprep.storage.urls import is_web

_ROWS_AHEAD = 1000
_ROWS_SAMPLED = 16
_JSON_SIDECARS_READ = 32
_SAME_LENGTH = 0.06  # In seconds. Tables round their times, and an encoder pads to whole frames.
_TOLD_BY_HEADER = (b"RIFF", b"RIFX", b"RF64", b"fLaC")


class _Sampled(NamedTuple):
    """What the first rows of a table that holds its audio show of all the others."""

    weight: int
    size: int
    """The mean of their files' sizes, or 0 if they refer to files that lie elsewhere."""

    def weight_of(self, size: int) -> int:
        return self.weight * size // self.size if self.size else self.weight


class RowPlanner:
    """Turns rows into inputs, reading only headers, and notes the fields that any row has."""

    def __init__(
        self, recipe: SpeechOptions, source: Source, prober: AudioProber, survey: Survey
    ) -> None:
        self._recipe, self._prober, self._survey = recipe, prober, survey
        self._unmeasured, self._chosen = source, dict(source.options.columns)
        if not _holds_audio(source):
            kind = replace(SCHEMA.files, measure=self._measure)
            source = replace(source, schema=replace(SCHEMA, files=kind))
        self._source = source
        self._blobs = BlobReader(source)
        self._probe = lru_cache(256)(self._probe_blob)  # Many segments share a recording.
        self._sampled: _Sampled | None = None
        self._texts: set[str] = set()

    def inputs(self) -> Iterator[Input | InputRun]:
        self._survey.facts["sources"] = [["speech", "sound"]]
        self._survey.facts["sample_rates"] = self._prober.rates.by_field
        rows = map(self._noted, self._source.rows(self._survey))
        # The fields should be known before the user's function is tried on the first row.
        first = list(itertools.islice(rows, _ROWS_AHEAD))
        self._look_into_json(first)
        self._look_on_the_web(first)
        for row in itertools.chain(first, rows):
            if row.run:
                yield self._run_for(row, row.run)
                continue
            try:
                item = row.as_input(0) if row.problem else self._input_for(row)
            except BadInputError as error:
                item = row._replace(problem=str(error)).as_input(0)
            yield item

    # Rows that name their files

    def _input_for(self, row: Row) -> Input:
        columns, blob = dict(row.values or ()), row.blobs[0]
        values: dict[str, Any] = {
            name: pop_text(name, columns) for name in TEXT_ROLES if name in columns
        }
        weight = sum(map(len, values.values()))
        excerpt = pop_excerpt(columns)
        if excerpt and isinstance(self._source, LhotseCuts):
            excerpt = excerpt._replace(channel=columns.pop(CHANNEL, None))
        try:
            probe = self._probe(blob, row.measure)
        except BadInputError as error:
            raise BadInputError(f"speech: {blob.stamp.path}: {error}") from None
        try:
            weight += self._prober.weigh(_place(self._source.path, row.where, blob), probe, excerpt)
        except BadInputError as error:
            raise BadInputError(f"speech: {error}") from None
        if excerpt:
            values["segment"] = [excerpt.start, excerpt.end, excerpt.channel]
            if blob.member or not probe.seekable:
                values["uses"] = self._uses[blob.stamp.path] or 1
        else:
            self._prober.check_duration(probe)
        if columns:
            values[METADATA] = columns
        if columns or (row.sidecars or {}).keys() - {"txt"}:
            self._survey.facts[METADATA] = True
        weight += sum(each.stamp.size for each in (row.sidecars or {}).values())
        return row._replace(values=values).as_input(weight)

    @cached_property
    def _uses(self) -> Counter[str]:
        """Count each recording's segments. Only one that must be decoded whole costs this pass."""
        rows = self._unmeasured.rows(Survey(output=self._survey.output))
        cuts = (row for row in rows if "start" in (row.values or ()))
        return Counter(row.blobs[0].stamp.path for row in cuts)

    def _measure(self, read: ReadHead) -> Probe | bytes:
        """Probe a file that would be costly to reach again, or keep its head if that will do."""
        head = read(HEAD_BYTES)
        if not head.startswith(_TOLD_BY_HEADER) and not mp3_info(ByteView.of(head)):
            whole = ByteView.of(read(None))
            with suppress(BadInputError):  # An MP3 may need its name, which is not known here.
                return self._prober.probe(whole)
        return head

    def _probe_blob(self, blob: Blob, measure: Probe | bytes | BadInputError | None) -> Probe:
        if measure is None:
            path = location_of(self._source.root, blob)
            return self._prober.probe_file(path, blob.stamp.size, quick=True)
        if isinstance(measure, BadInputError):
            raise measure
        if isinstance(measure, Probe):
            return measure
        head, whole = measure, cache(lambda: self._blobs.read(blob))

        def read(at: int, count: int) -> bytes:
            return (head if at + count <= len(head) else whole())[at : at + count]

        return self._prober.probe(ByteView(read, 0, blob.stamp.size, _name_of(blob)), quick=True)

    # Rows that hold their audio

    def _run_for(self, row: Row, run: InputRun) -> Input | InputRun:
        self._sampled = self._sampled or self._sample(run, row.values or {})
        size = row.blobs[0].stamp.size
        return row.planned(self._sampled.weight_of(size) if self._sampled else size)

    def _sample(self, run: InputRun, names: dict[str, Any]) -> _Sampled | None:
        """Settle the rate and the fields by the first rows that can be read. Workers check all."""
        reader = RowReader(_open(self._recipe, self._source.path, self._survey))
        weights, sizes = [], []
        for item in map(run.input, range(run.rows)):
            with suppress(BadInputError):
                row = reader.open(item)
                self._note_texts(row.values)
                weights.append(self._weigh(row))
                sizes.append(row.blobs[0].stamp.size if row.is_embedded() else 0)
            if len(weights) == _ROWS_SAMPLED:
                break
        if not weights:
            return None
        if names.keys() - self._texts:
            self._survey.facts[METADATA] = True
        for name in sorted(names.keys() & TEXT_ROLES.keys() - self._texts):
            self._survey.warnings.append(
                f"the first rows of {run.files[0].path} have no {name}, so it is not a field.\n"
                "Where a later row has one, it is in that sample's metadata."
            )
        return _Sampled(sum(weights) // len(weights), sum(sizes) // len(sizes))

    def _weigh(self, row: OpenRow) -> int:
        blob, excerpt = row.blobs[0], pop_excerpt(dict(row.values))
        if row.is_embedded():
            probe = self._prober.probe(ByteView.of(row.read(), _name_of(blob)), quick=True)
            if excerpt and _is_cut_already(Segment(*excerpt[1:]), probe.frames, probe.rate):
                excerpt = None
        else:
            probe = self._probe(blob, None)
        return self._prober.weigh(_place(self._source.path, row.where, blob), probe, excerpt)

    # Texts

    def _noted(self, row: Row) -> Row:
        self._note_texts(row.values or {})
        if "txt" in (row.sidecars or ()):
            self._note_texts({"text": ""})
        return row

    def _note_texts(self, columns: dict[str, Any]) -> None:
        if found := {name for name in TEXT_ROLES if columns.get(name) is not None} - self._texts:
            self._texts |= found
            texts = [[name, "text"] for name in TEXT_ROLES if name in self._texts]
            self._survey.facts["sources"] = [["speech", "sound"], *texts]
            self._survey.facts.pop("fields", None)  # The scan settles them again.

    def _look_into_json(self, rows: list[Row]) -> None:
        """Learn from the first `.json` sidecars whether they hold texts. Workers read the rest."""
        blobs = (row.sidecars["json"] for row in rows if row.sidecars and "json" in row.sidecars)
        shown, given = redact(self._source.path), dict[str, Any]()
        for blob in itertools.islice(blobs, _JSON_SIDECARS_READ):
            with suppress(BadInputError):
                parsed = parse_sidecar(
                    "json", read_blob(self._source.root, blob), self._blobs.limits
                )
                columns = columns_of({"json": parsed}).items()
                given |= {key: value for key, value in columns if value is not None}
        for name, key in self._chosen.items() if self._source.kind != "manifest" else ():
            if name not in TEXT_ROLES:
                raise OptionError(
                    f"--columns {name}={key} is for tables, and {shown} has none.\n"
                    "A .json beside the audio can give only text and speaker."
                )
            if not keys_for(name, given, self._chosen):
                raise OptionError(
                    f"--columns {name}={key}: no .json beside the first audio files of {shown} has "
                    f"that key; found {show_all(list(given)) or 'none'}."
                )
        for name in TEXT_ROLES:
            keys = keys_for(name, given, self._chosen)
            if len(keys) > 1 and name not in self._texts:
                raise SourceError(
                    f"{shown}: the {name} could be under any of the keys {show_all(keys)} of its "
                    f".json files.\nChoose one, as in --columns {name}={keys[0]}."
                )
            if keys:
                self._note_texts({name: ""})

    def _look_on_the_web(self, rows: list[Row]) -> None:
        """A web server cannot be listed for sidecars, so ask it once for a transcript."""
        source = self._source
        loose = next((row.blobs[0] for row in rows if row.blobs and not row.blobs[0].member), None)
        if not loose or source.kind != "pattern" or not is_web(source.home):
            return
        name = os.path.splitext(loose.stamp.path)[0] + ".txt"
        with suppress(StorageError):  # It may give these files and refuse all else.
            if exists(join_path(source.home, name)):
                self._survey.warnings.append(
                    f"{redact(source.path)} has files such as {name} that are not read, so the "
                    "dataset has no text.\nGive a manifest with the URLs and the column text."
                )


def _holds_audio(source: Source) -> bool:
    """Return whether a source's tables hold their files. One of decoded samples is refused."""
    if not isinstance(source, TableSource) or not (stored := source.first_table()):
        return False
    if "audio" not in dict(source.options.columns):
        _refuse_decoded(stored)
    table = CellTable.open(source, stored)
    return bool(table and table.has_files)


def _refuse_decoded(stored: TableFile) -> None:
    if (file := open_columnar(stored)) is None:
        return
    columns = {each.name: {part.name for part in each.flatten()} for each in file.schema}
    found = [name for name, parts in columns.items() if f"{name}.array" in parts]
    if found := found or (["array"] if {"array", "sampling_rate"} <= columns.keys() else []):
        raise SourceError(
            f"{stored.name}: the column {show(found[0])} holds decoded samples, not audio files.\n"
            'Write each to FLAC or WAV, as soundfile does, and store it as {"bytes": ..., "path": '
            "...}. If another column has the audio, name it with --columns audio=NAME."
        )


class RowLoader:
    """Gives an input's values by name, as `KaldiLoader` does, and its row's other columns."""

    def __init__(self, recipe: SpeechOptions, path: str, survey: Survey) -> None:
        self._recipe, self._source = recipe, _open(recipe, path, survey)
        self._chosen = dict(self._source.options.columns)
        self._rows = RowReader(self._source)
        self._decoder = AudioDecoder(recipe, survey.scratch)
        self._rates = survey.for_workers.rates
        self._texts = [name for name, kind in survey.facts["sources"] if kind == "text"]

    def prefetch(self, inputs: Sequence[Input]) -> None:
        # A segment needs only a part of its recording, or shares one decoding of it.
        self._rows.prefetch([item for item in inputs if "segment" not in (item.payload or ())])

    def __call__(self, item: Input) -> tuple[dict[str, Any], dict[str, Any]]:
        if item.problem:
            raise BadInputError(item.problem)
        row = self._rows.open(item)
        texts, columns = self._texts_of(row)
        blob = row.blobs[0]
        try:
            audio = self._counted_audio(row, columns) if row.unplanned else self._audio(row)
        except BadInputError as error:
            raise BadInputError(f"speech: {blob.stamp.path}: {error}") from None
        self._rates.check(_place(self._source.path, row.where, blob), audio.rate)
        self._recipe.check_duration(len(audio.samples) / audio.rate)
        return {"speech": converted(audio, self._recipe), **texts}, columns

    def _texts_of(self, row: OpenRow) -> tuple[dict[str, str], dict[str, Any]]:
        """Return a row's text fields, and the columns that are left."""
        given = dict(row.values)
        if row.unplanned:
            return {name: pop_text(name, given) for name in self._texts}, given
        sidecars = row.sidecars() or {}
        beside, texts = columns_of(sidecars), {}
        if "txt" in sidecars:  # It is joined into one line, as in a folder of audio files.
            line = " ".join(filter(None, map(str.strip, sidecars["txt"].split("\n"))))
            if "text" in self._chosen:
                beside.setdefault("txt", line)
            else:
                given["text"] = line
        for name in self._texts:
            keys = keys_for(name, beside, self._chosen)
            texts[name] = given[name] if name in given else pop_text(name, beside, *keys[:1])
        return texts, given.get(METADATA, {}) | beside

    def _audio(self, row: OpenRow) -> Audio:
        if "segment" not in row.values:
            return self._whole(row)
        segment = Segment(*row.values["segment"])
        if "uses" in row.values:
            path, uses = row.blobs[0].stamp.path, row.values["uses"]
            return self._decoder.cut(path, lambda: self._whole(row), segment, uses)
        return self._part(row.blobs[0], segment)

    def _counted_audio(self, row: OpenRow, columns: dict[str, Any]) -> Audio:
        """Return the audio of a row that was only counted. Its times stay among its columns."""
        if not (excerpt := pop_excerpt(dict(columns))):
            return self._whole(row)
        segment = Segment(*excerpt[1:])
        if not row.is_embedded():
            return self._part(row.blobs[0], segment)
        audio = self._whole(row)
        is_cut = _is_cut_already(segment, len(audio.samples), audio.rate)
        return audio if is_cut else cut(audio, segment)

    def _whole(self, row: OpenRow) -> Audio:
        view = ByteView.of(row.read(), _name_of(row.blobs[0]))
        return decode_audio(view, limits=self._source.options.limits)

    def _part(self, blob: Blob, segment: Segment) -> Audio:
        if blob.withheld:
            return self._decoder.read(
                self._tables.withheld_url(*blob.withheld), blob.stamp, segment
            )
        return self._decoder.read(location_of(self._source.root, blob), blob.stamp, segment)

    @cached_property
    def _tables(self) -> Source:
        return recognize(self._source, Survey())


def row_content(item: Input) -> list[Any]:
    """Return a row's values, without the offsets, row numbers and counts that other rows shift."""
    row = Row.of(item)
    values = {name: value for name, value in (row.values or {}).items() if name != "uses"}
    sidecars = {kind: blob.stamp.size for kind, blob in (row.sidecars or {}).items()}
    return [_path_of(row.blobs[0]), row.blobs[0].stamp.size, values, sidecars]


def _open(recipe: SpeechOptions, path: str, survey: Survey) -> Source:
    return recipe.open_source(path, as_released=reads_as_released(survey))


def _is_cut_already(segment: Segment, frames: int | None, rate: int | None) -> bool:
    """A table that embeds clips often keeps their times in the recordings that they came from."""
    if not (frames and rate) or segment.end == -1:
        return False
    return segment.start > 0 and abs(segment.end - segment.start - frames / rate) <= _SAME_LENGTH


def _place(source: str, where: str, blob: Blob) -> AudioPlace:
    path = blob.stamp.path
    return AudioPlace("speech", source, 0, path if where == path else f"{path} ({where})")


def _path_of(blob: Blob) -> str:
    path = blob.stamp.path
    return path.removesuffix(withheld_suffix(blob.withheld[0])) if blob.withheld else path


def _name_of(blob: Blob) -> str:
    return os.path.basename(_path_of(blob))
