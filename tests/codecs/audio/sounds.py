"""Small audio files, made in memory."""

import io
import struct

import numpy as np
import soundfile

from shardprep.codecs.views import ByteView


def noise(frames=8000, channels=1):
    samples = np.random.default_rng(frames).uniform(-0.5, 0.5, (frames, channels))
    return samples[:, 0] if channels == 1 else samples


def encode(samples, form="WAV", subtype=None, rate=8000, **options):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=form, **options)
    return file.getvalue()


def saved(folder, data, name="file"):
    (folder / name).write_bytes(data)
    return str(folder / name)


def on_file(function, path, *arguments):
    """Call a codec on the view of an open file."""
    with open(path, "rb", buffering=0) as file:
        return function(ByteView.of_file(file), *arguments)


def on_bytes(function, data, *arguments):
    return function(ByteView.of(data), *arguments)


def damaged(data, count, reach=120):
    """Copies of a file, cut short or with a few of their first bytes changed."""
    random = np.random.default_rng(0)
    for _ in range(count):
        copy = bytearray(data)
        for at in random.integers(min(reach, len(data)), size=random.integers(1, 4)):
            copy[at] = random.choice([0, 127, 255, random.integers(256)])
        yield bytes(copy[: random.integers(len(data))] if random.random() < 0.2 else copy)


def flac_declaring(frames):
    data = bytearray(encode(noise(), "FLAC"))
    data[21] = data[21] & 0xF0 | frames >> 32
    struct.pack_into(">I", data, 22, frames & 0xFFFFFFFF)
    return bytes(data)
