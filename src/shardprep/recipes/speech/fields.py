"""The fields of a speech dataset, as its facts list them."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from shardprep.errors import OptionError

Kind = Literal["array", "text", "turns"]

_PLAIN_NAME = re.compile(r"(?!json$|field_[0-9]+$)[a-z][a-z0-9_]{0,40}")


class Field(NamedTuple):
    name: str
    kind: Kind
    member: str
    """Its name in the tar, which is narrower about names than ESPnet is."""


def list_fields(kinds: Mapping[str, Kind]) -> list[Field]:
    for name in kinds:
        if not isinstance(name, str) or name.endswith("_lengths") or name in ("", "__id__"):
            raise OptionError(f"{name!r} cannot name a field: batches use such names themselves.")
    return [
        Field(name, kind, name if _PLAIN_NAME.fullmatch(name) else f"field_{number}")
        for number, (name, kind) in enumerate(kinds.items())
    ]
