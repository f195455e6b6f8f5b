"""What the scan tells the loader."""

import re
from typing import Any, NamedTuple, NotRequired, TypedDict

from shardprep.interface import Input
from shardprep.media.arrays import parse_ark_entry
from shardprep.recipes.speech.sources.commands import Commands
from shardprep.recipes.speech.sources.fields import FieldSource
from shardprep.recipes.speech.sources.rates import Rates
from shardprep.storage.urls import base_name, is_url, redact

_INSIDE_ARK = re.compile(r"\.ark:[0-9]+$")


class Sources(NamedTuple):
    """`Survey.for_workers`. The scan goes on filling `rates` and `commands` as it runs."""

    fields: tuple[FieldSource, ...]
    rates: Rates
    commands: Commands
    remote: tuple[str, ...]
    """The names of the fields whose values may lie at URLs."""


class Entry(TypedDict):
    """A value's place in a payload, which is a list with one item for each field."""

    text: str
    """A value, a path or a command, as the user wrote it."""
    line: int
    file: NotRequired[int]
    """A position in `Input.files`. A command has none."""
    size: NotRequired[int]
    """Of the decoded value, if it shares its file with others."""
    segment: NotRequired[list[Any]]
    """The start, the end and the channel."""
    uses: NotRequired[int]
    """How many segments share the recording, if it has to be decoded whole."""


def is_in_ark(field: FieldSource, text: str) -> bool:
    # ESPnet's recipes also write a wav.scp that points into arks.
    return field.type == "kaldi_ark" or (field.type == "sound" and bool(_INSIDE_ARK.search(text)))


def shown(text: str) -> str:
    """A table's path for a message."""
    return redact(text) if is_url(text) else text


def content_of(item: Input) -> list[Any]:
    """An utterance's values, less what shifts when others are added: lines, offsets, ark sizes."""
    return [_content(entry, item) for entry in item.payload or ()]


def _content(entry: Any, item: Input) -> Any:
    if isinstance(entry, str) or "text" not in entry:
        return entry
    if "size" in entry:
        value = [entry["size"], parse_ark_entry(entry["text"]).ranges]
    elif "file" in entry:
        stamp = item.files[entry["file"]]
        value = [base_name(stamp.path), stamp.size]
    else:
        value = [entry["text"]]
    return [*value, entry.get("segment")]
