"""Decode audio exactly, from files, bytes and commands; cut, mix down and resample it."""

from shardprep.media.audio.command import run_command
from shardprep.media.audio.convert import resample, to_mono
from shardprep.media.audio.formats import is_audio_file
from shardprep.media.audio.reader import decode_audio, probe_audio, read_audio
from shardprep.media.audio.samples import Audio, AudioInfo, as_floats
from shardprep.media.audio.segments import Segment, cut
from shardprep.media.audio.spool import Spool
from shardprep.media.audio.versions import library_versions

__all__ = [
    "Audio",
    "AudioInfo",
    "Segment",
    "Spool",
    "as_floats",
    "cut",
    "decode_audio",
    "is_audio_file",
    "library_versions",
    "probe_audio",
    "read_audio",
    "resample",
    "run_command",
    "to_mono",
]
