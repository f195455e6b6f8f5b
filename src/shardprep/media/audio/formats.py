"""Tell audio files by their names, and name the formats that cannot be decoded."""

import os

_DECODED = "aif aifc aiff au caf flac mp2 mp3 nist oga ogg opus rf64 snd sph voc w64 wav wave"
# These count as audio so that they are rejected with a reason, not passed over in silence.
_REFUSED = "aac ac3 amr ape m4a m4b mka shn spx weba webm wma wv wv1 wv2"
_EXTENSIONS = frozenset(f".{name}" for name in f"{_DECODED} {_REFUSED}".split())

_SIGNATURES: dict[str, tuple[int, bytes | tuple[bytes, ...]]] = {
    "MP4 (M4A)": (4, b"ftyp"),
    "AAC": (0, (b"\xff\xf1", b"\xff\xf9", b"ADIF")),
    "AC-3": (0, b"\x0b\x77"),
    "AMR": (0, b"#!AMR"),
    "Matroska (WebM)": (0, b"\x1a\x45\xdf\xa3"),
    "Monkey's": (0, b"MAC "),
    "Shorten": (0, b"ajkg"),
    "Speex": (28, b"Speex"),
    "WavPack": (0, b"wvpk"),
    "WMA": (0, b"\x30\x26\xb2\x75"),
}


def is_audio_file(path: str) -> bool:
    return os.path.splitext(path)[1].lower() in _EXTENSIONS


def explain_unreadable(head: bytes) -> str | None:
    """Why a file that starts so cannot be decoded, if its first bytes tell."""
    if not head:
        return "the file is empty"
    if head.startswith(b"version https://git-lfs"):
        return "the file is a Git LFS pointer; fetch the audio with git lfs pull"
    if head.startswith(b"NIST_1A") and b"shorten" in head:
        return "SPHERE audio compressed with Shorten is not supported; convert it with sph2pipe"
    for name, (offset, signature) in _SIGNATURES.items():
        if head.startswith(signature, offset):
            return f"{name} audio is not supported; convert it to FLAC or WAV"
    return None
