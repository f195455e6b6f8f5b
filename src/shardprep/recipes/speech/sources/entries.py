"""What the scan tells the loader."""

import re
from typing import Any, NamedTuple, NotRequired, TypedDict

from shardprep.recipes.speech.sources.commands import Commands
from shardprep.recipes.speech.sources.fields import Field
from shardprep.recipes.speech.sources.rates import Rates

_INSIDE_ARK = re.compile(r"\.ark:[0-9]+$")


class Sources(NamedTuple):
    """`Survey.for_workers`. The scan goes on filling `rates` and `commands` as it runs."""

    fields: tuple[Field, ...]
    rates: Rates
    commands: Commands
    scratch: str


class Entry(TypedDict):
    """A value's place in a payload, which is a list with one item for each field."""

    text: str
    """A value, a path or a command, as the user wrote it."""
    line: int
    file: NotRequired[int]
    """A position in `Input.files`. A command has none."""
    segment: NotRequired[list[Any]]
    """The start, the end and the channel."""
    uses: NotRequired[int]
    """How many segments share the recording, if it has to be decoded whole."""


def is_in_ark(field: Field, text: str) -> bool:
    # ESPnet's recipes also write a wav.scp that points into arks.
    return field.type == "kaldi_ark" or (field.type == "sound" and bool(_INSIDE_ARK.search(text)))
