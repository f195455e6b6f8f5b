"""What a row's columns and sidecars mean for speech: its texts, its segment and its metadata."""

from collections.abc import Iterable, Mapping
from typing import Any

from shardprep.codecs.audio import is_audio_file
from shardprep.codecs.audio.sndfile import check_head
from shardprep.errors import BadInputError
from shardprep.sources.kaldi.model import Excerpt, parse_excerpt
from shardprep.sources.manifests import as_string
from shardprep.sources.model import FileKind, Role, Schema
from shardprep.sources.tables.columns import parse_number, show, spelling

_AUDIO_NAMES = ("audio", "audio_filepath", "audio_file", "file_name", "file_path", "path", "file")
_ENDS = ("end", "end_time", "stop")

TEXT_ROLES = {
    "text": Role("text", "text", ("sentence", "transcript", "transcription", "txt")),
    "speaker": Role("speaker", "speaker", ("client_id", "speaker_id")),
}
SCHEMA = Schema(
    FileKind("audio file", is_audio_file, check_head=check_head),
    media=("audio_path",),
    roles=(
        Role("id", "id"),
        Role("audio", "audio_path", (*_AUDIO_NAMES, "wav")),
        *TEXT_ROLES.values(),
        Role("start", "start", ("offset",)),
        Role("duration", "duration"),
    ),
    numeric=("start", "duration"),
    free=tuple(TEXT_ROLES),
    sidecars=True,
    roles_in_sidecars=True,
    nests_values=True,
)


def pop_text(name: str, columns: dict[str, Any], key: str | None = None) -> str:
    """Take a text field's value, which stands under its own name or under `key`."""
    if (value := columns.pop(key or name, None)) is None:
        raise BadInputError(f"{name}: it has none, and other rows do")
    text = as_string(name, value)
    try:
        text.encode()
    except UnicodeEncodeError:
        raise BadInputError(f"{name} holds half of a surrogate pair, which is no text") from None
    return text


def pop_excerpt(columns: dict[str, Any]) -> Excerpt | None:
    """Take the columns that cut a row's file. Without a start, a duration cuts nothing."""
    if "start" not in columns:
        return None
    start, end = _pop_seconds("start", columns), -1.0
    if "duration" in columns:
        if (duration := _pop_seconds("duration", columns)) <= 0:
            raise BadInputError(f"its duration is {duration:g} s, so it holds no audio")
        end = start + duration
    elif given := [name for name in _ENDS if columns.get(name) not in (None, "")]:
        end = _pop_seconds(given[0], columns)
    return parse_excerpt(f"recording {start!r} {end!r}")


def _pop_seconds(name: str, columns: dict[str, Any]) -> float:
    try:
        return parse_number(value := columns.pop(name))
    except ValueError as error:
        raise BadInputError(f"{name} {show(value)} {error}") from None


def keys_for(name: str, keys: Iterable[str], chosen: Mapping[str, str]) -> list[str]:
    """Return those of a `.json` sidecar's keys that could give a text field."""
    by_spelling = {spelling(key): key for key in keys}
    if name in chosen:
        wanted: Iterable[str] = [chosen[name]]
    else:
        wanted = [name] if name in by_spelling else TEXT_ROLES[name].usual
    return [by_spelling[each] for each in map(spelling, wanted) if each in by_spelling]


def columns_of(sidecars: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a row's `.json` and `.cls` hold, as columns."""
    given = sidecars.get("json", {})
    columns = given if isinstance(given, dict) else {"json": given}
    return columns | ({"label": sidecars["cls"]} if "cls" in sidecars else {})
