"""Decode through libsndfile, and check that it gave everything that the header declares."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import soundfile

from shardprep.errors import BadInputError
from shardprep.interface.limits import Limits
from shardprep.media.audio import lengths
from shardprep.media.audio.formats import explain_unreadable
from shardprep.media.audio.mp3 import check_mp3, declares_length
from shardprep.media.audio.quiet import silenced_stderr
from shardprep.media.audio.samples import Audio, AudioInfo, shape_of
from shardprep.media.audio.segments import Segment, bounds, cut, pick_channel
from shardprep.media.audio.span import Span
from shardprep.sources.model import LARGE_FILE
from shardprep.storage.urls import base_name, is_url

_DTYPES = {
    **dict.fromkeys(["PCM_S8", "PCM_U8", "PCM_16", "ULAW", "ALAW", "ALAC_16"], "int16"),
    **dict.fromkeys(["PCM_32", "DOUBLE", "ALAC_32"], "float64"),
}
_SEEKABLE_FORMATS = {"AIFF", "AU", "CAF", "FLAC", "NIST", "RF64", "W64", "WAV", "WAVEX"}
_SEEKABLE_ENCODINGS = ("PCM_", "FLOAT", "DOUBLE", "ULAW", "ALAW")
_UNKNOWN_LENGTH = 1 << 62
_UNRECOGNISED = (1, 7)  # libsndfile says "no such file" when its MP3 decoder finds no frame.
_NOT_AUDIO = "it is not audio in a known format"
_ENOUGH_TO_RECOGNISE = 1 << 20  # The MP3 decoder gives up after 64 KiB without a frame.
# Memory beyond this many samples for each byte of the file is taken only as decoding fills it.
_TRUSTED_RATIO = 64


class _Sound(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        # Otherwise soundfile seeks after each read, which fails on FLAC of unknown length.
        return False


def check_start(span: Span, path: str, native: Callable[[Span, str | None], AudioInfo]) -> None:
    """Reject a large file whose start `native` does not know, before all of it is fetched."""
    if span.size <= LARGE_FILE:
        return
    if _is_told_by_its_start(_checked_head(span)):
        try:
            native(Span.of(span.read(0, _ENOUGH_TO_RECOGNISE)), path)
        except BadInputError as error:
            if str(error) == _NOT_AUDIO:  # Any other fault may come of the cut.
                raise


def _checked_head(span: Span) -> bytes:
    head = span.read(0, 1024)
    if reason := explain_unreadable(head):
        raise BadInputError(reason)
    # The MP3 decoder would search all of any RIFF file, such as an AVI, for a data chunk.
    if span.size > LARGE_FILE and head[:4] == b"RIFF" and head[8:12] not in (b"WAVE", b"RMP3"):
        raise BadInputError(_NOT_AUDIO)
    return head


def _is_told_by_its_start(head: bytes) -> bool:
    """An ID3 tag may be of any length, and libsndfile knows HTK by the file's size."""
    return not head.startswith(b"ID3") and head[8:12] != b"\0\2\0\0"


def probe(span: Span, path: str | None) -> AudioInfo:
    span = span.in_reach()
    with _opened(span, path) as sound:
        return _describe(sound, span)


def decode(span: Span, path: str | None, segment: Segment | None, limits: Limits) -> Audio:
    span = span.in_reach()
    with _opened(span, path) as sound:
        info = _describe(sound, span)
        if segment is not None and info.seekable:
            start, stop = bounds(segment, info.rate, info.frames)
            limits.check_audio(stop - start, info.rate, info.channels)
            if start:
                sound.seek(start)
            samples = _read(sound, span, stop - start)
            if len(samples) < stop - start:
                raise lengths.cut_short(info.frames, start + len(samples))
            return Audio(pick_channel(samples, segment), info.rate)
        if sound.format == "MP3":
            sound.seek(0)  # As soundfile.read does; the last bit of some samples depends on it.
        is_mpeg = sound.subtype.startswith("MPEG")
        if sound.frames < _UNKNOWN_LENGTH and (not is_mpeg or declares_length(span)):
            limits.check_audio(sound.frames, info.rate, info.channels)
        enough_to_tell = limits.most_frames(info.rate, info.channels) + 1
        samples = _read(sound, span, min(sound.frames, enough_to_tell))
        limits.check_audio(len(samples), info.rate, info.channels)
        if is_mpeg:
            check_mp3(span, info.rate, sound.frames, len(samples))
        elif len(samples) < sound.frames < _UNKNOWN_LENGTH:
            raise lengths.cut_short(sound.frames, len(samples))
    audio = Audio(samples, info.rate)
    return audio if segment is None else cut(audio, segment)


@contextmanager
def _opened(span: Span, path: str | None) -> Iterator[_Sound]:
    head = _checked_head(span)
    if head.startswith(b"OggS"):
        lengths.check_ogg(span)
    with nullcontext() if head.startswith((b"fLaC", b"OggS", b"NIST")) else silenced_stderr():
        try:
            with _open(span, path) as sound:
                if sound.format == "NIST":
                    lengths.check_sphere(span, sound.frames)
                elif sound.format in ("AIFF", "AU", "CAF", "W64"):
                    lengths.check_log(sound.extra_info)
                yield sound
        except soundfile.LibsndfileError as error:
            by_start = error.code in _UNRECOGNISED and _is_told_by_its_start(head)
            _raise_any_fault(span.part(0, _ENOUGH_TO_RECOGNISE) if by_start else span)
            if error.code in _UNRECOGNISED:
                raise BadInputError(_NOT_AUDIO) from None
            detail = error.error_string.removeprefix("Error : ").rstrip(".")
            raise BadInputError(f"the audio cannot be decoded: {detail}") from None
        except lengths.CutShortError:
            _raise_any_fault(span)
            raise


def _open(span: Span, path: str | None) -> _Sound:
    if path is None or not base_name(path).lower().endswith(".mp3"):
        return _Sound(span.descriptor())  # libsndfile closes it, even when it fails.
    # Only the name makes libsndfile look for frames that do not start at the first byte.
    if not is_url(path):
        return _Sound(os.fsencode(path))
    with tempfile.NamedTemporaryFile(suffix=".mp3") as copy:
        copy.write(span.read(0, span.size))
        copy.flush()
        return _Sound(os.fsencode(copy.name))


def _raise_any_fault(span: Span) -> None:
    """libsndfile takes a failed read for the end of the file; a failing disk is not bad data."""
    for offset in range(0, span.size, 1 << 20):
        span.read(offset, 1 << 20)


def _describe(sound: _Sound, span: Span) -> AudioInfo:
    known = sound.frames < _UNKNOWN_LENGTH
    return AudioInfo(
        sound.samplerate,
        sound.channels,
        sound.frames if known else span.size // sound.channels,
        np.dtype(_DTYPES.get(sound.subtype, "float32")).itemsize,
        known
        and sound.format in _SEEKABLE_FORMATS
        and sound.subtype.startswith(_SEEKABLE_ENCODINGS),
    )


def _read(sound: _Sound, span: Span, frames: int) -> np.ndarray:
    """Up to `frames` frames from the current position."""
    dtype = _DTYPES.get(sound.subtype, "float32")
    step = _TRUSTED_RATIO * span.size // sound.channels + 65536
    pieces: list[np.ndarray] = []
    while True:
        piece = np.empty(shape_of(min(step, frames), sound.channels), dtype)
        try:
            done = sound.buffer_read_into(piece.data, dtype) if frames else 0
        except soundfile.LibsndfileError:
            if sound.format == "FLAC" and sound.tell() < sound.frames < _UNKNOWN_LENGTH:
                raise lengths.CutShortError(
                    f"the audio is damaged or cut short: its header declares {sound.frames} "
                    f"samples, but it holds {sound.tell()}"
                ) from None
            raise
        frames -= done
        if not frames and not pieces:
            return piece
        pieces.append(piece[:done])
        if not frames or done < len(piece):
            return np.concatenate(pieces)
