"""Tell the kind and extent of an object in an ark from its first bytes, without decoding it."""

import math
import re
import struct
from typing import Literal, NamedTuple

from shardprep.errors import BadInputError
from shardprep.media.audio.span import Span
from shardprep.media.audio.wav import is_placeholder

Kind = Literal["matrix", "integers", "text", "npy", "audio"]

_PLAIN = {b"FM": (4, 2), b"DM": (8, 2), b"FV": (4, 1), b"DV": (8, 1)}  # Bytes a value, and axes.
_COMPRESSED = {b"CM": (1, 8), b"CM2": (2, 0), b"CM3": (1, 0)}  # Bytes a value, and a column.
_TEXT_START = re.compile(rb"[ \t]*(?:[\r\n\[]|[-+.0-9]|nan|inf|\Z)", re.I)
_DAMAGED_HEADER = "the header of the ark object is damaged or cut short"


class ArkObject(NamedTuple):
    kind: Kind
    start: int  # Of what the decoder reads, after any framing.
    end: int
    decoded_bytes: int  # An estimate; for audio, the encoded size.
    last: bool = True  # False if `end` is only a bound, as another object follows somewhere.
    shape: tuple[int, ...] = ()  # If its header declares one.


def locate(ark: Span, offset: int) -> ArkObject:
    """The object at `offset`, which is known to lie wholly inside the ark."""
    if not 0 <= offset < ark.size:
        raise BadInputError(f"offset {offset} is outside the ark, which has {ark.size} bytes")
    head = ark.read(offset, 32)
    if head.startswith(b"\0B"):
        found = _binary(head, offset)
    elif head.startswith(b"PKL"):
        raise BadInputError("the ark object is a pickle, which is never loaded")
    elif head.startswith(b"NPY"):
        found = _framed("npy", head[3:], offset + 3)
    elif head.startswith(b"AUDIO"):
        found = _framed("audio", head[5:], offset + 5)
    elif head.startswith(b"RIFF"):
        size = int.from_bytes(head[4:8], "little")
        found = ArkObject("audio", offset, offset + 8 + size, size)
        if is_placeholder(size) or size <= 36:
            found = _unsized_audio(ark, offset, b" RIFF")
            if not found.last:
                raise BadInputError("the WAV in the ark does not declare where it ends")
    elif head.startswith(b"fLaC"):
        found = _unsized_audio(ark, offset, b" fLaC")
    elif _TEXT_START.match(head):
        found = _text(ark, head, offset)
    else:
        raise BadInputError(f"no Kaldi object starts at offset {offset}")
    if found.end > ark.size:
        raise BadInputError(
            f"the ark object is cut short: its header declares {found.end - offset} bytes, "
            f"but it holds {ark.size - offset}"
        )
    return found


def _binary(head: bytes, offset: int) -> ArkObject:
    if head[2:3] == b"\4":
        count = _count(head, 2)
        return ArkObject("integers", offset + 7, offset + 7 + 5 * count, 4 * count, shape=(count,))
    name = head[2:].partition(b" ")[0]
    at = 3 + len(name)
    if name in _PLAIN:
        width, axes = _PLAIN[name]
        shape = tuple(_count(head, at + 5 * axis) for axis in range(axes))
        size = width * math.prod(shape)
        return ArkObject("matrix", offset, offset + at + 5 * axes + size, size, shape=shape)
    if name not in _COMPRESSED:
        raise BadInputError("the ark object is not a matrix, a vector or a list of integers")
    if len(head) < at + 16:
        raise BadInputError(_DAMAGED_HEADER)
    rows, columns = struct.unpack_from("<ii", head, at + 8)
    if min(rows, columns) < 0:
        raise BadInputError(_DAMAGED_HEADER)
    width, column_bytes = _COMPRESSED[name]
    size = (rows * width + column_bytes) * columns
    return ArkObject(
        "matrix", offset, offset + at + 16 + size, 4 * rows * columns, shape=(rows, columns)
    )


def _count(head: bytes, at: int) -> int:
    if len(head) < at + 5 or head[at] != 4 or head[at + 4] > 127:
        raise BadInputError(_DAMAGED_HEADER)
    return int.from_bytes(head[at + 1 : at + 5], "little")


def _framed(kind: Kind, head: bytes, at: int) -> ArkObject:
    if not head or head[0] > 8:
        raise BadInputError(_DAMAGED_HEADER)
    start, size = at + 1 + head[0], int.from_bytes(head[1 : 1 + head[0]], "little")
    return ArkObject(kind, start, start + size, size)


def _unsized_audio(ark: Span, offset: int, marker: bytes) -> ArkObject:
    """Audio that runs to the end of the ark, unless more of its kind follows."""
    at = offset
    while (at := ark.find(marker, at + 1)) >= 0:
        after = ark.read(at + len(marker), 8)
        if after[4:] == b"WAVE" or after[1:4] == b"\0\0\x22":
            return ArkObject("audio", offset, at, at - offset, last=False)
    return ArkObject("audio", offset, ark.size, ark.size - offset)


def _text(ark: Span, head: bytes, offset: int) -> ArkObject:
    if head.lstrip().startswith(b"["):
        end = ark.find(b"]", offset) + 1
        if not end:
            raise BadInputError("the ark object is cut short: its [ is never closed")
    else:
        end = ark.find(b"\n", offset) + 1 or ark.size
    return ArkObject("text", offset, end, end - offset)
