"""Lhotse's manifests of cuts. A plain cut is a span of one file; any other must be computed."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from shardprep.errors import BadInputError, OptionError, SourceError
from shardprep.interface import Survey
from shardprep.sources.files import FileSource
from shardprep.sources.manifests import TableSource
from shardprep.sources.model import Source
from shardprep.sources.splits import files_of_split, refuse_split
from shardprep.sources.tables import TableRow, read_rows
from shardprep.sources.tables.columns import show
from shardprep.storage import base_name, is_url, join_path, redact

CHANNEL = "channel"
"""The column that picks one of a file's channels, numbered from 0."""

_PLAIN = ("MonoCut", "MultiCut", "Cut")  # The last is an old name of the first.
_COMPUTED = ("MixedCut", "PaddingCut")
_COLUMNS = ("id", "audio_path", "start", "duration", CHANNEL, "text", "speaker", "supervisions")
_SAVE_AUDIO = "Give the cuts that Lhotse's CutSet.save_audios returns, or leave such cuts out."


class _AudioSource(msgspec.Struct):
    type: str
    channels: list[int]
    source: Any


class _Recording(msgspec.Struct):
    sources: list[_AudioSource]
    sampling_rate: int
    num_samples: int
    transforms: list[dict[str, Any]] | None = None


class _Supervision(msgspec.Struct):
    start: float
    text: str | None = None
    speaker: str | int | None = None


class _Cut(msgspec.Struct):
    start: float
    duration: float
    channel: int | list[int]
    supervisions: list[_Supervision] = []
    recording: _Recording | None = None
    custom: dict[str, Any] | None = None


class _NotPlainError(Exception):
    """A cut's audio does not lie in one file. The message says what the cut is, and the fix."""


class LhotseCuts(TableSource):
    """Gives each cut as a row of a manifest, with its supervisions and custom fields beside it."""

    def table_rows(self, path: str, optional: Sequence[str] = ()) -> Iterator[TableRow]:
        for row in _read(self, path):
            try:
                yield row if row.problem else row._replace(fields=self._columns_of(row.fields))
            except BadInputError as error:
                yield row._replace(problem=str(error))
            except _NotPlainError as error:
                name = show(row.fields["id"])
                raise SourceError(f"{redact(path)} line {row.line}: {name} {error}") from None

    def _columns_of(self, given: dict[str, Any]) -> dict[str, Any]:
        if (kind := given.get("type")) in _COMPUTED:
            raise _NotPlainError(f"is a {kind}, and only plain cuts are read.\n{_SAVE_AUDIO}")
        if kind not in _PLAIN:
            raise BadInputError(f"its type is {show(kind)}, which is no cut of Lhotse's")
        try:
            cut = msgspec.convert(given, _Cut)
        except msgspec.ValidationError as error:
            raise BadInputError(f"it is not a valid {kind}: {error}") from None
        if not (recording := cut.recording):
            raise _NotPlainError("has no recording.\nGive cuts that have audio, not only features.")
        path, channel = _file_of(recording, cut.channel)
        columns = {"id": given["id"], self.schema.media[0]: self._located(path)}
        columns |= _span_of(cut, recording, channel) | _texts_of(cut.supervisions)
        if cut.supervisions:
            columns["supervisions"] = given["supervisions"]
        custom = (cut.custom or {}).items()
        return columns | {f"custom_{k}" if k in _COLUMNS else k: value for k, value in custom}

    def _located(self, path: str) -> str:
        """Lhotse's paths start at the working folder. What is not there is sought as usual."""
        if self.options.data_root or is_url(path) or not os.path.exists(path):
            return path
        return os.path.abspath(path)


def _file_of(recording: _Recording, channel: int | list[int]) -> tuple[str, int | None]:
    """Return the path of a cut's file, and which of its channels to take if not all."""
    if recording.transforms:
        name = show(recording.transforms[0].get("name"))
        raise _NotPlainError(f"has the transform {name}, which is not applied.\n{_SAVE_AUDIO}")
    wanted = set(channel) if isinstance(channel, list) else {channel}
    sources = [each for each in recording.sources if wanted.intersection(each.channels)]
    if not sources or not wanted <= {number for each in sources for number in each.channels}:
        raise BadInputError(f"its recording has no channel {show(channel)}")
    source = sources[0]
    if len(sources) > 1 or 1 < len(wanted) < len(source.channels):
        raise _NotPlainError(
            f"takes channels that are not one or all of one file's.\n{_SAVE_AUDIO}"
        )
    if source.type not in ("file", "url") or not isinstance(source.source, str):
        raise _NotPlainError(
            f"has a source of the type {show(source.type)}, and only files are read.\n{_SAVE_AUDIO}"
        )
    takes_all = len(wanted) == len(source.channels)
    return source.source, None if takes_all else source.channels.index(min(wanted))


def _span_of(cut: _Cut, recording: _Recording, channel: int | None) -> dict[str, Any]:
    """Return the columns that cut the file, or none if the cut is all of it."""
    rate = recording.sampling_rate
    try:
        # Lhotse rounds the start and the length, not the end, to whole samples.
        first, count = (math.floor(round(t * rate, 8) + 0.5) for t in (cut.start, cut.duration))
        span = {"start": first / rate, "duration": count / rate}
    except ArithmeticError:
        raise BadInputError("its times and its sampling_rate give no count of samples") from None
    if channel is not None:
        return span | {CHANNEL: channel}
    return {} if (first, count) == (0, recording.num_samples) else span


def _texts_of(supervisions: list[_Supervision]) -> dict[str, str]:
    ordered = sorted(supervisions, key=lambda each: each.start)
    texts = [each.text for each in ordered if each.text is not None]
    speakers = dict.fromkeys(str(each.speaker) for each in ordered if each.speaker is not None)
    found = {"text": texts, "speaker": list(speakers)}
    return {name: " ".join(words) for name, words in found.items() if words}


def lhotse_file(source: TableSource, survey: Survey) -> Source | None:
    """Recognise one manifest of cuts."""
    if not _holds_cuts(source, source.path):
        return None
    refuse_split(redact(source.path), source.options.split)
    return source.as_kind(LhotseCuts)


def lhotse_folder(source: FileSource, first: Sequence[str], survey: Survey) -> Source | None:
    """Recognise a pattern of such manifests, or a folder in which their names say `cuts`."""

    def is_named(path: str) -> bool:
        name = base_name(path)
        return ".json" in name and (source.kind == "pattern" or "cuts" in name)

    named = next(filter(is_named, first), None)
    if not named or not _holds_cuts(source, join_path(source.home, named)):
        return None
    tables = [path for path, _ in source.listed(survey) if is_named(path)]
    if source.kind == "folder" or source.options.split:
        tables = files_of_split(redact(source.path), tables, source.options.split, survey)
    return source.as_tables(LhotseCuts, tables)


def _holds_cuts(source: Source, path: str) -> bool:
    """Tell by the first row. Lhotse's recordings, and options that cuts lack, are refused."""
    if all(role.name != "audio" for role in source.schema.roles) or ".json" not in base_name(path):
        return False
    first: dict[str, Any] = {}
    if is_url(path) or os.path.isfile(path):  # A pipe is read only once.
        with suppress(SourceError):  # The reader of any other table will say what is wrong.
            first = next((row.fields for row in _read(source, path) if not row.problem), {})
    if {"sources", "sampling_rate", "num_samples"} <= first.keys():
        raise SourceError(
            f"{redact(path)} lists Lhotse's recordings, not its cuts.\n"
            "Make those with: lhotse cut simple -r RECORDINGS -s SUPERVISIONS cuts.jsonl.gz"
        )
    if first.get("type") not in (*_PLAIN, *_COMPUTED):
        return False
    if source.options.columns:
        raise OptionError(f"{redact(path)} holds Lhotse's cuts.\nLeave out --columns.")
    return True


def _read(source: Source, path: str) -> Iterator[TableRow]:
    options = source.options
    return read_rows(path, required=["id"], encoding=options.encoding, limits=options.limits)
