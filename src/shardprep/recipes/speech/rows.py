"""Planning and loading the utterances of any source that gives rows: patterns, archives, manifests.

A row has the fields that a Kaldi folder of the same files would have. In the plan, its values are
`text`, `speaker`, `segment` and `uses` as in a Kaldi entry, and its other columns as `metadata`.
"""

import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from typing import Any

from shardprep.codecs.audio import Audio, Segment, decode_audio, is_audio_file
from shardprep.codecs.audio.sndfile import check_head
from shardprep.codecs.views import ByteView
from shardprep.errors import BadInputError, StorageError
from shardprep.interface import Input, Survey
from shardprep.recipes.speech.collate import METADATA
from shardprep.recipes.speech.decoding import AudioDecoder, AudioPlace, AudioProber, converted
from shardprep.recipes.speech.options import SpeechOptions
from shardprep.sources.blobs import BlobReader, location_of, read_blob
from shardprep.sources.folders import list_matches
from shardprep.sources.kaldi.model import Excerpt, Probe, parse_excerpt
from shardprep.sources.model import (
    HEAD_BYTES,
    Blob,
    FileKind,
    ReadHead,
    Row,
    Schema,
    withheld_suffix,
)
from shardprep.sources.reading import OpenRow, RowEncoder
from shardprep.sources.sidecars import parse_sidecar
from shardprep.sources.stamps import exists
from shardprep.storage import base_name, join_path, parent_path, redact
from shardprep.storage.urls import is_web

_TEXTS = ("text", "speaker")
SCHEMA = Schema(
    FileKind("audio file", is_audio_file, check_head=check_head),
    media=("audio_path",),
    numeric=("start", "duration"),
    free=_TEXTS,
    sidecars=True,
)

_ROWS_AHEAD = 1000
_JSON_SIDECARS_READ = 32
_TOLD_BY_HEADER = (b"RIFF", b"RIFX", b"RF64", b"fLaC")
_TRANSCRIPT_NAME = re.compile(r"text|(?!readme|licen[cs]e).*\.(txt|lab)", re.IGNORECASE)


class RowPlanner:
    """Turns rows into inputs, reading only headers, and notes the fields that any row has."""

    def __init__(
        self, recipe: SpeechOptions, path: str, prober: AudioProber, survey: Survey
    ) -> None:
        self._recipe, self._prober, self._survey = recipe, prober, survey
        kind = replace(SCHEMA.files, by_name=self._sort_file, measure=self._measure)
        self._source = recipe.open_source(path, replace(SCHEMA, files=kind))
        self._blobs = BlobReader(self._source)
        self._probe = lru_cache(256)(self._probe_blob)  # Many segments share a recording.
        self._texts: set[str] = set()
        self._transcript: str | None = None  # A file that looks like one.
        self._folder_searched: str | None = None
        self._warned: set[str] = set()

    def inputs(self) -> Iterator[Input]:
        self._survey.facts["sources"] = [["speech", "sound"]]
        self._survey.facts["sample_rates"] = self._prober.rates.by_field
        rows = map(self._noted, self._source.rows(self._survey))
        # The fields should be known before the user's function is tried on the first row.
        first = list(itertools.islice(rows, _ROWS_AHEAD))
        self._look_into_json(first)
        self._warn_of_transcripts()
        for row in itertools.chain(first, rows):
            try:
                item = row.as_input(0) if row.problem else self._input_for(row)
            except BadInputError as error:
                item = row._replace(problem=str(error)).as_input(0)
            yield item
        self._warn_of_transcripts()

    def _input_for(self, row: Row) -> Input:
        columns, blob = dict(row.values or ()), row.blobs[0]
        values: dict[str, Any] = {
            name: _as_text(name, columns.pop(name)) for name in _TEXTS if name in columns
        }
        weight = sum(map(len, values.values()))
        excerpt = _pop_excerpt(columns)
        if "start" in columns:
            self._warn(
                "start",
                f"{row.where} has a start but no duration, so all of its file is taken, as for "
                "any such row.\nTo take a segment, give both, in seconds.",
            )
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
        rows = self._recipe.open_source(self._source.path).rows(Survey(output=self._survey.output))
        cuts = (row for row in rows if {"start", "duration"} <= (row.values or {}).keys())
        return Counter(row.blobs[0].stamp.path for row in cuts)

    def _measure(self, read: ReadHead) -> Probe | bytes:
        """Probe a file that would be costly to reach again, or keep its head if that will do."""
        head = read(HEAD_BYTES)
        if not head.startswith(_TOLD_BY_HEADER):
            whole = ByteView.of(read(None))
            with suppress(BadInputError):  # An MP3 may need its name, which is not known here.
                return self._prober.probe(whole)
        return head

    def _probe_blob(self, blob: Blob, measure: Probe | bytes | BadInputError | None) -> Probe:
        if measure is None:
            return self._prober.probe_file(location_of(self._source.root, blob), blob.stamp.size)
        if isinstance(measure, BadInputError):
            raise measure
        if isinstance(measure, Probe):
            return measure
        head, whole = measure, cache(lambda: self._blobs.read(blob))

        def read(at: int, count: int) -> bytes:
            return (head if at + count <= len(head) else whole())[at : at + count]

        return self._prober.probe(ByteView(read, 0, blob.stamp.size, _name_of(blob)))

    def _noted(self, row: Row) -> Row:
        self._note_texts(row.values or {})
        if "txt" in (row.sidecars or ()):
            self._note_texts({"text": ""})
        if self._source.kind == "pattern" and row.blobs and not row.blobs[0].member:
            self._look_beside(join_path(self._source.root, row.blobs[0].stamp.path))
        return row

    def _note_texts(self, columns: dict[str, Any]) -> None:
        if found := {name for name in _TEXTS if columns.get(name) is not None} - self._texts:
            self._texts |= found
            texts = [[name, "text"] for name in _TEXTS if name in self._texts]
            self._survey.facts["sources"] = [["speech", "sound"], *texts]
            self._survey.facts.pop("fields", None)  # The scan settles them again.

    def _look_into_json(self, rows: list[Row]) -> None:
        """Learn from the first `.json` members whether they hold texts. Workers read the rest."""
        blobs = (row.sidecars["json"] for row in rows if row.sidecars and "json" in row.sidecars)
        for blob in itertools.islice(blobs, _JSON_SIDECARS_READ):
            with suppress(BadInputError):
                data = read_blob(self._source.root, blob)
                if isinstance(given := parse_sidecar("json", data, self._blobs.limits), dict):
                    self._note_texts(given)

    def _sort_file(self, name: str) -> bool:
        """Return whether a listed file is audio, and remember one that may be a transcript."""
        if not self._transcript and _TRANSCRIPT_NAME.fullmatch(os.path.basename(name)):
            self._transcript = name
        return is_audio_file(name)

    def _look_beside(self, path: str) -> None:
        """Look once in a loose file's folder for transcripts, which a pattern may not match."""
        folder = parent_path(path) or "."
        if self._transcript or folder == self._folder_searched:
            return
        self._folder_searched = folder
        with suppress(StorageError):  # A server may give these files and refuse all else.
            if not is_web(path):
                for name, _ in list_matches(folder, "*.[lLtT][aAxX][bBtT]", Survey()):
                    self._sort_file(name)
            elif exists(join_path(folder, name := os.path.splitext(base_name(path))[0] + ".txt")):
                self._sort_file(name)

    def _warn_of_transcripts(self) -> None:
        # With a text field, a row that lacks its text is rejected, so none is lost in silence.
        said = any(".txt" in warning for warning in self._survey.warnings)
        if self._transcript and "text" not in self._texts and not said:
            self._warn(
                "transcripts",
                f"{redact(self._source.path)} has files such as {self._transcript} that are not "
                "read, so the dataset has no text.\nIf they are transcripts, give their folder, "
                "unpacked, or a manifest with the column text.",
            )

    def _warn(self, topic: str, warning: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            self._survey.warnings.append(warning)


class RowLoader:
    """Gives an input's values by name, as `KaldiLoader` does, and its row's other columns."""

    def __init__(self, recipe: SpeechOptions, path: str, survey: Survey) -> None:
        self._recipe, self._source = recipe, recipe.open_source(path)
        self._rows = RowEncoder(self._source, lambda _: ())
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
        sidecars, given = row.sidecars() or {}, dict(row.values)
        columns = given.pop(METADATA, {}) | _columns_of(sidecars)
        if "txt" in sidecars:  # It is joined into one line, as in a folder of audio files.
            given["text"] = " ".join(filter(None, map(str.strip, sidecars["txt"].split("\n"))))
        texts = {
            name: given[name] if name in given else _pop_text(name, columns) for name in self._texts
        }
        blob = row.blobs[0]
        try:
            audio = self._audio(row)
        except BadInputError as error:
            raise BadInputError(f"speech: {blob.stamp.path}: {error}") from None
        self._rates.check(_place(self._source.path, row.where, blob), audio.rate)
        self._recipe.check_duration(len(audio.samples) / audio.rate)
        return {"speech": converted(audio, self._recipe), **texts}, columns

    def _audio(self, row: OpenRow) -> Audio:
        blob, limits = row.blobs[0], self._source.options.limits

        def whole() -> Audio:
            return decode_audio(ByteView.of(row.read(), _name_of(blob)), limits=limits)

        if "segment" not in row.values:
            return whole()
        segment = Segment(*row.values["segment"])
        if "uses" in row.values:
            return self._decoder.cut(blob.stamp.path, whole, segment, row.values["uses"])
        if blob.withheld:
            return self._decoder.read(
                self._source.withheld_url(*blob.withheld), blob.stamp, segment
            )
        return self._decoder.read(location_of(self._source.root, blob), blob.stamp, segment)


def row_content(item: Input) -> list[Any]:
    """Return a row's values, without the offsets, row numbers and counts that other rows shift."""
    row = Row.of(item)
    values = {name: value for name, value in (row.values or {}).items() if name != "uses"}
    sidecars = {kind: blob.stamp.size for kind, blob in (row.sidecars or {}).items()}
    return [_path_of(row.blobs[0]), row.blobs[0].stamp.size, values, sidecars]


def _pop_excerpt(columns: dict[str, Any]) -> Excerpt | None:
    if "start" not in columns or "duration" not in columns:
        return None
    start, duration = columns.pop("start"), columns.pop("duration")
    if duration <= 0:
        raise BadInputError(f"its duration is {duration:g} s, so it holds no audio")
    return parse_excerpt(f"recording {start!r} {start + duration!r}")


def _pop_text(name: str, columns: dict[str, Any]) -> str:
    if (value := columns.pop(name, None)) is None:
        raise BadInputError(f"{name}: it has none, and other rows do")
    return _as_text(name, value)


def _as_text(name: str, value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)  # pandas writes whole numbers so once a column has a gap.
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise BadInputError(f"{name} must be a string or a whole number, not {value!r:.60}")
    try:
        str(value).encode()
    except UnicodeEncodeError:
        raise BadInputError(f"{name} holds half of a surrogate pair, which is no text") from None
    return str(value)


def _columns_of(sidecars: dict[str, Any]) -> dict[str, Any]:
    given = sidecars.get("json", {})
    columns = given if isinstance(given, dict) else {"json": given}
    return columns | ({"label": sidecars["cls"]} if "cls" in sidecars else {})


def _place(source: str, where: str, blob: Blob) -> AudioPlace:
    path = blob.stamp.path
    return AudioPlace("speech", source, 0, path if where == path else f"{path} ({where})")


def _path_of(blob: Blob) -> str:
    path = blob.stamp.path
    return path.removesuffix(withheld_suffix(blob.withheld[0])) if blob.withheld else path


def _name_of(blob: Blob) -> str:
    return os.path.basename(_path_of(blob))
