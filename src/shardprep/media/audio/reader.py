"""Probe and decode audio: 16-bit WAV and FLAC directly, and everything else through libsndfile."""

from collections.abc import Callable

from shardprep.errors import BadInputError
from shardprep.interface.limits import USUAL, Limits
from shardprep.media.audio import sndfile
from shardprep.media.audio.flac import decode_plain_flac
from shardprep.media.audio.lengths import flac_info
from shardprep.media.audio.samples import Audio, AudioInfo, shape_of
from shardprep.media.audio.segments import Segment, bounds, pick_channel
from shardprep.media.audio.span import FileSpan, Span, open_span
from shardprep.media.audio.wav import parse_wav, with_sizes
from shardprep.storage.urls import is_url

Native = Callable[[Span, str | None], AudioInfo]
"""Probes what only libsndfile can."""

_HEAD_BYTES = 512


def probe_audio(path: str, size: int = 0, native: Native = sndfile.probe) -> AudioInfo:
    """What a file's header says. It may still fail to decode. A URL needs its `size`."""
    with open_span(Span.at(path, size) if is_url(path) else path) as span:
        return probe_span(span, path, native)


def read_audio(path: str, segment: Segment | None = None, limits: Limits = USUAL) -> Audio:
    """A file's samples, or a segment's; only that part is decoded if the file is seekable."""
    with FileSpan(path) as span:
        return decode_span(span, path, segment, limits)


def decode_audio(data: bytes, limits: Limits = USUAL) -> Audio:
    """The samples of an audio file held in memory. They may be a read-only view of it."""
    return decode_span(Span.of(data), limits=limits)


def is_cut_by_range(span: Span) -> bool:
    """Whether a segment needs only the header and its own bytes."""
    wav = parse_wav(span, span.read(0, _HEAD_BYTES))
    return bool(wav and wav.is_int16)


def probe_span(span: Span, path: str | None = None, native: Native = sndfile.probe) -> AudioInfo:
    head = span.read(0, _HEAD_BYTES)
    wav = parse_wav(span, head)
    if wav is None:
        if info := flac_info(head):
            return info
        if path and is_url(path):
            sndfile.check_start(span, path, native)
        return native(span, path)
    if wav.sample_bytes:
        seekable = wav.is_int16 or not wav.unsized
        return AudioInfo(wav.rate, wav.channels, wav.frames, wav.sample_bytes, seekable)
    if wav.unsized:
        return native(with_sizes(span, wav), None)._replace(seekable=False)
    return native(span, path)


def decode_span(
    span: Span, path: str | None = None, segment: Segment | None = None, limits: Limits = USUAL
) -> Audio:
    head = span.read(0, _HEAD_BYTES)
    if segment is None and (audio := decode_plain_flac(span, head, limits)):
        return audio
    wav = parse_wav(span, head)
    if wav and wav.is_int16:
        start, stop = bounds(segment, wav.rate, wav.frames)
        limits.check_audio(stop - start, wav.rate, wav.channels)
        offset = wav.offset + 2 * wav.channels * start
        samples = span.array(offset, shape_of(stop - start, wav.channels), "<i2")
        audio = Audio(pick_channel(samples, segment), wav.rate)
    elif wav and wav.unsized:
        audio = sndfile.decode(with_sizes(span, wav), None, segment, limits)
    else:
        audio = sndfile.decode(span, path, segment, limits)
    if not len(audio.samples):
        raise BadInputError("the audio holds no samples")
    return audio
