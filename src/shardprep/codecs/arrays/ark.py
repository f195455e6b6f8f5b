"""Kaldi's arks: recognising one, listing its objects, and measuring or decoding each."""

import io
import math
import re
import struct
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from shardprep.codecs.arrays.npy import decode_npy, normalized
from shardprep.codecs.arrays.numbers import parse_ark_text
from shardprep.codecs.audio import Audio, decode_audio, probe_audio, sndfile
from shardprep.codecs.audio.wav import is_placeholder
from shardprep.codecs.views import ByteView
from shardprep.errors import BadInputError, OptionError, SourceError
from shardprep.interface.limits import USUAL, Limits

_ObjectKind = Literal["matrix", "integers", "text", "npy", "audio"]

_PLAIN = {b"FM": (4, 2), b"DM": (8, 2), b"FV": (4, 1), b"DV": (8, 1)}  # Bytes a value, and axes.
_COMPRESSED = {b"CM": (1, 8), b"CM2": (2, 0), b"CM3": (1, 0)}  # Bytes a value, and a column.
_TEXT_START = re.compile(rb"[ \t]*(?:[\r\n\[]|[-+.0-9]|nan|inf|\Z)", re.I)
_DAMAGED_HEADER = "the header of the ark object is damaged or cut short"
_MAX_KEY_BYTES = 4096
_KEY = re.compile(rb"(?:\xef\xbb\xbf)?\s*([^\x00-\x20]+)(?:[ \t]|(?=[\r\n]))")
# A table's paths may start with these words too, so each needs the bytes that follow it.
_BINARY = re.compile(rb"\0B|RIFF.{4}WAVE|fLaC[\0\x80]|(?:NPY|AUDIO)[\1-\x08]|PKL\x80", re.S)
_NUMBERS = re.compile(rb"(?:\s*+(?:[-+]?+(?:[0-9.]++(?:e[-+]?[0-9]*)?+|nan|inf))(?!\S))*+\s*", re.I)
_AUDIO_FILES = (b"RIFF", b"RIFX", b"RF64", b"fLaC", b"OggS", b"NIST_1A", b"FORM", b"ID3", b"\xff")
_SPARE_ROWS = 3  # As in Kaldi: frames are lost at a recording's edges, and to rounding.
_RANGE = re.compile(r"([0-9]{1,18})(?::([0-9]{1,18})(?::([1-9][0-9]{0,17}))?)?")


def read_ark(
    ark: ByteView, offset: int | None = None, ranges: str | None = None, limits: Limits = USUAL
) -> np.ndarray | Audio:
    """Decode the object at `offset`. Without one, the view is one object or an audio file."""
    value = _decode(ark, offset, limits)
    if ranges is None:
        return value
    if isinstance(value, Audio):
        return Audio(_apply_ranges(value.samples, ranges), value.rate)
    return _apply_ranges(value, ranges)


def probe_ark(
    ark: ByteView, offset: int | None, native: sndfile.Prober = sndfile.probe
) -> tuple[int, int | None]:
    """Return about how many bytes an object takes once decoded, and its rate if it is audio."""
    if not _is_audio_file(ark, offset):
        found = _locate(ark, offset or 0)
        if found.kind != "audio":
            return found.decoded_bytes, None
        ark = ark.part(found.start, found.end)
    info = probe_audio(ark, native)
    return info.frames * info.channels * info.sample_bytes, info.rate


def is_ark(view: ByteView) -> bool:
    """Return whether a file holds objects, binary or text, rather than their locations."""
    head = view.read(0, 2 * _MAX_KEY_BYTES)
    whole = len(head) == view.size
    at = 0
    while key := _KEY.match(head, at):
        if _BINARY.match(head, key.end()):
            return True
        line, newline, _ = head[key.end() :].partition(b"\n")
        at = key.end() + len(line)
        if line.strip():  # An empty alignment says nothing either way.
            if not newline and not whole:
                line = line.rpartition(b" ")[0] or line
            return bool(_NUMBERS.fullmatch(line.strip().removeprefix(b"[").removesuffix(b"]")))
    return False


def list_ark(ark: ByteView, label: str) -> Iterator[tuple[str, int, int]]:
    """List each object's key, offset and size, undecoded. `label` names the ark in an error."""
    at = 0
    while True:
        place = f"byte {at}"
        try:
            entry = _next_key(ark, at)
            if entry is None:
                return
            key, offset = entry
            place = f"byte {offset} (key {key})"
            found = _locate(ark, offset)
            if not found.last:
                raise BadInputError("the FLAC in the ark does not declare where it ends")
        except BadInputError as error:
            raise SourceError(
                f"{label} {place}: {error}.\n"
                "Write the ark again, or give an scp table to use what can be read of it."
            ) from None
        yield key, offset, found.end - offset
        at = found.end


def _next_key(ark: ByteView, at: int) -> tuple[str, int] | None:
    while (text := ark.read(at, _MAX_KEY_BYTES)).isspace():
        at += len(text)
    if not text:
        return None
    found = _KEY.match(text)
    if not found:
        raise BadInputError("a key and a space should start here")
    try:
        return found[1].decode(), at + found.end()
    except UnicodeDecodeError:
        raise BadInputError("the key is not UTF-8") from None


class _ArkObject(NamedTuple):
    kind: _ObjectKind
    start: int  # Of what the decoder reads, after any framing.
    end: int
    decoded_bytes: int  # An estimate; for audio, the encoded size.
    last: bool = True  # False if `end` is only a bound, as another object follows somewhere.
    shape: tuple[int, ...] = ()  # If its header declares one.


def _locate(ark: ByteView, offset: int) -> _ArkObject:
    """Tell an object's kind and extent from its first bytes. One that is cut short is rejected."""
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
        found = _ArkObject("audio", offset, offset + 8 + size, size)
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


def _binary(head: bytes, offset: int) -> _ArkObject:
    if head[2:3] == b"\4":
        count = _count(head, 2)
        return _ArkObject("integers", offset + 7, offset + 7 + 5 * count, 4 * count, shape=(count,))
    name = head[2:].partition(b" ")[0]
    at = 3 + len(name)
    if name in _PLAIN:
        width, axes = _PLAIN[name]
        shape = tuple(_count(head, at + 5 * axis) for axis in range(axes))
        size = width * math.prod(shape)
        return _ArkObject("matrix", offset, offset + at + 5 * axes + size, size, shape=shape)
    if name not in _COMPRESSED:
        raise BadInputError("the ark object is not a matrix, a vector or a list of integers")
    if len(head) < at + 16:
        raise BadInputError(_DAMAGED_HEADER)
    rows, columns = struct.unpack_from("<ii", head, at + 8)
    if min(rows, columns) < 0:
        raise BadInputError(_DAMAGED_HEADER)
    width, column_bytes = _COMPRESSED[name]
    size = (rows * width + column_bytes) * columns
    return _ArkObject(
        "matrix", offset, offset + at + 16 + size, 4 * rows * columns, shape=(rows, columns)
    )


def _count(head: bytes, at: int) -> int:
    if len(head) < at + 5 or head[at] != 4 or head[at + 4] > 127:
        raise BadInputError(_DAMAGED_HEADER)
    return int.from_bytes(head[at + 1 : at + 5], "little")


def _framed(kind: _ObjectKind, head: bytes, at: int) -> _ArkObject:
    if not head or head[0] > 8:
        raise BadInputError(_DAMAGED_HEADER)
    start, size = at + 1 + head[0], int.from_bytes(head[1 : 1 + head[0]], "little")
    return _ArkObject(kind, start, start + size, size)


def _unsized_audio(ark: ByteView, offset: int, marker: bytes) -> _ArkObject:
    """Locate audio that runs to the end of the ark, unless more of its kind follows."""
    at = offset
    while (at := ark.find(marker, at + 1)) >= 0:
        after = ark.read(at + len(marker), 8)
        if after[4:] == b"WAVE" or after[1:4] == b"\0\0\x22":
            return _ArkObject("audio", offset, at, at - offset, last=False)
    return _ArkObject("audio", offset, ark.size, ark.size - offset)


def _text(ark: ByteView, head: bytes, offset: int) -> _ArkObject:
    if head.lstrip().startswith(b"["):
        end = ark.find(b"]", offset) + 1
        if not end:
            raise BadInputError("the ark object is cut short: its [ is never closed")
    else:
        end = ark.find(b"\n", offset) + 1 or ark.size
    return _ArkObject("text", offset, end, end - offset)


def _is_audio_file(view: ByteView, offset: int | None) -> bool:
    return not offset and view.read(0, 8).startswith(_AUDIO_FILES)


def _decode(ark: ByteView, offset: int | None, limits: Limits) -> np.ndarray | Audio:
    if _is_audio_file(ark, offset):
        return decode_audio(ark, limits=limits)
    found = _locate(ark, offset or 0)
    body = ark.part(found.start, found.end)
    if found.kind == "audio":
        return decode_audio(body, limits=limits)
    if found.kind == "npy":
        return decode_npy(body, limits)
    decode = {"matrix": _matrix, "integers": _integers, "text": parse_ark_text}[found.kind]
    limits.check_shape(found.shape)
    array = decode(body.read(0, body.size))
    limits.check_shape(array.shape)  # Text declares none.
    return array


def _matrix(data: bytes) -> np.ndarray:
    try:
        # Not load_mat or read_kaldi, which run commands and unpickle.
        from kaldiio.matio import read_matrix_or_vector
    except ImportError:
        raise OptionError(
            "Reading Kaldi matrices needs kaldiio.\nInstall it: pip install kaldiio"
        ) from None
    try:
        with np.errstate(all="ignore"):
            return normalized(read_matrix_or_vector(io.BytesIO(data)))
    except ValueError:
        raise BadInputError("the matrix in the ark is damaged") from None


def _integers(data: bytes) -> np.ndarray:
    # kaldiio would unpack them one by one.
    items = np.frombuffer(data, [("width", "u1"), ("value", "<i4")])
    if (items["width"] != 4).any():
        raise BadInputError("the list of integers in the ark is damaged")
    return items["value"].astype(np.int32)


def _apply_ranges(array: np.ndarray, ranges: str) -> np.ndarray:
    """Select rows, then columns. Both ends are included, and a last row just beyond is clipped."""
    parts = ranges.replace(" ", "").split(",")
    if len(parts) > array.ndim:
        raise BadInputError(f"the range [{ranges}] has more axes than the shape {array.shape}")
    slices = []
    for axis, (part, length) in enumerate(zip(parts, array.shape, strict=False)):
        if part in ("", ":"):
            slices.append(slice(None))
            continue
        found = _RANGE.fullmatch(part)
        if not found:
            raise BadInputError(f"the range [{ranges}] is not of the form [first:last,first:last]")
        first, last = int(found[1]), int(found[2] or found[1])
        if last < first or first >= length:
            raise BadInputError(f"the range [{ranges}] selects nothing of the shape {array.shape}")
        if last >= length + (0 if axis else _SPARE_ROWS):
            raise BadInputError(
                f"the range [{ranges}] ends beyond the shape {array.shape}; correct the entry, "
                "whose rows and columns count from 0 and include the last"
            )
        slices.append(slice(first, last + 1, int(found[3] or 1)))
    return array[tuple(slices)].copy()
