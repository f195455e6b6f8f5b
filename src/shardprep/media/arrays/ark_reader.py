"""Decode the objects in Kaldi arks."""

import io

import numpy as np

from shardprep.errors import BadInputError, OptionError
from shardprep.interface.limits import USUAL, Limits
from shardprep.media.arrays.ark_entries import apply_ranges
from shardprep.media.arrays.ark_objects import locate
from shardprep.media.arrays.ark_text import parse_text
from shardprep.media.arrays.npy import decode_npy
from shardprep.media.arrays.numeric import normalized
from shardprep.media.arrays.open_files import OpenFiles
from shardprep.media.audio import sndfile
from shardprep.media.audio.reader import Native, decode_span, probe_span
from shardprep.media.audio.samples import Audio
from shardprep.media.audio.span import FileSpan, Span, open_span

_AUDIO_FILES = (b"RIFF", b"RIFX", b"RF64", b"fLaC", b"OggS", b"NIST_1A", b"FORM", b"ID3", b"\xff")


class ArkReader:
    """Reads objects by position, keeping at most `max_open` arks open."""

    def __init__(self, max_open: int = 64, limits: Limits = USUAL) -> None:
        self._limits = limits
        self._files = OpenFiles(FileSpan, max_open)

    def read(self, path: str, offset: int | None, ranges: str | None) -> np.ndarray | Audio:
        """The object at `offset`; without one, the file is a single object or an audio file."""
        return read_ark(self._files.get(path).span, offset, ranges, self._limits)

    def close(self) -> None:
        self._files.close()


def read_ark(
    ark: Span, offset: int | None, ranges: str | None, limits: Limits = USUAL
) -> np.ndarray | Audio:
    value = _decode(ark, offset, limits)
    if ranges is None:
        return value
    if isinstance(value, Audio):
        return Audio(apply_ranges(value.samples, ranges), value.rate)
    return apply_ranges(value, ranges)


def decode_ark_object(data: bytes, limits: Limits = USUAL) -> np.ndarray | Audio:
    """One object without a key, as a command prints it."""
    return _decode(Span.of(data), None, limits)


def probe_ark(
    file: str | Span, offset: int | None, native: Native = sndfile.probe
) -> tuple[int, int | None]:
    """About how many bytes an object takes once decoded, and its sample rate if it is audio."""
    with open_span(file) as span:
        if not _is_audio_file(span, offset):
            found = locate(span, offset or 0)
            if found.kind != "audio":
                return found.decoded_bytes, None
            span = span.part(found.start, found.end)
        info = probe_span(span, None, native)
    return info.frames * info.channels * info.sample_bytes, info.rate


def _is_audio_file(span: Span, offset: int | None) -> bool:
    return not offset and span.read(0, 8).startswith(_AUDIO_FILES)


def _decode(ark: Span, offset: int | None, limits: Limits) -> np.ndarray | Audio:
    if _is_audio_file(ark, offset):
        return decode_span(ark, limits=limits)
    found = locate(ark, offset or 0)
    body = ark.part(found.start, found.end)
    if found.kind == "audio":
        return decode_span(body, limits=limits)
    if found.kind == "npy":
        return decode_npy(body, limits)
    decode = {"matrix": _matrix, "integers": _integers, "text": parse_text}[found.kind]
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
