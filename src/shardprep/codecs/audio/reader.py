"""Probe and decode audio: 16-bit WAV and FLAC directly, and everything else through libsndfile."""

import os

import soundfile

from shardprep.codecs.audio import sndfile
from shardprep.codecs.audio.flac import decode_plain_flac, flac_info
from shardprep.codecs.audio.samples import Audio, AudioInfo, Segment, bounds, pick_channel, shape_of
from shardprep.codecs.audio.wav import check_one_wav, parse_wav, with_sizes
from shardprep.codecs.views import ByteView
from shardprep.errors import BadInputError
from shardprep.interface.limits import USUAL, Limits

_HEAD_BYTES = 512
_DECODED = "aif aifc aiff au caf flac mp2 mp3 nist oga ogg opus rf64 snd sph voc w64 wav wave"
# These count as audio so that they are rejected with a reason, not passed over in silence.
_REFUSED = "aac ac3 amr ape m4a m4b mka shn spx weba webm wma wv wv1 wv2"
_EXTENSIONS = frozenset(f".{name}" for name in f"{_DECODED} {_REFUSED}".split())


def probe_audio(view: ByteView, native: sndfile.Prober = sndfile.probe) -> AudioInfo:
    """Return what a file's header says. The file may still fail to decode.

    `native` is asked about the formats that only libsndfile knows.
    """
    head = view.read(0, _HEAD_BYTES)
    wav = parse_wav(view, head)
    if wav is None:
        if info := flac_info(head):
            return info
        if view.is_lazy:
            sndfile.check_start(view, native)
        return native(view)
    if wav.sample_bytes:
        seekable = wav.is_int16 or not wav.unsized
        return AudioInfo(wav.rate, wav.channels, wav.frames, wav.sample_bytes, seekable)
    if wav.unsized:
        return native(with_sizes(view, wav))._replace(seekable=False)
    return native(view)


def decode_audio(view: ByteView, segment: Segment | None = None, limits: Limits = USUAL) -> Audio:
    """Return a file's samples, or a segment's. Of a seekable file, only that part is decoded."""
    head = view.read(0, _HEAD_BYTES)
    if segment is None and (audio := decode_plain_flac(view, head, limits)):
        return audio
    wav = parse_wav(view, head)
    if wav:
        check_one_wav(view, head)
    if wav and wav.is_int16:
        start, stop = bounds(segment, wav.rate, wav.frames)
        limits.check_audio(stop - start, wav.rate, wav.channels)
        offset = wav.offset + 2 * wav.channels * start
        samples = view.array(offset, shape_of(stop - start, wav.channels), "<i2")
        audio = Audio(pick_channel(samples, segment), wav.rate)
    elif wav and wav.unsized:
        audio = sndfile.decode(with_sizes(view, wav), segment, limits)
    else:
        audio = sndfile.decode(view, segment, limits)
    if not len(audio.samples):
        raise BadInputError("the audio holds no samples")
    return audio


def is_cut_by_range(view: ByteView) -> bool:
    """Return whether a segment needs only the header and its own bytes."""
    wav = parse_wav(view, view.read(0, _HEAD_BYTES))
    return bool(wav and wav.is_int16)


def is_audio_file(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in _EXTENSIONS


def library_versions(resample: bool) -> dict[str, str]:
    """Return the versions of the libraries that shape the samples."""
    from importlib.metadata import version  # Slow to import, and workers never need it.

    versions = {"soundfile": version("soundfile"), "libsndfile": soundfile.__libsndfile_version__}
    if resample:
        versions["soxr"] = version("soxr")
    return versions
