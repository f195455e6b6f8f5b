"""Common Voice's tables, Lhotse's cuts, and the first frame of an MP3."""

import io
import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import soundfile

from scripts.fuzz.target import Target
from shardprep import Speech
from shardprep.codecs.audio.mp3 import mp3_info
from shardprep.codecs.views import ByteView
from shardprep.errors import BadInputError, OptionError, SourceError
from shardprep.interface import Survey
from shardprep.recipes.speech.encode import open_loader

# Without these, no row can name a URL, or a file outside the working folder and the scratch.
_NO_PATHS = bytes.maketrans(b"/~\\", b"___")


def _table(path: Path, seeds: list[bytes]) -> Target:
    soundfile.write(path.parent / "a.wav", np.zeros((800, 2), np.int16), 8000)

    def run(data: bytes) -> None:
        path.write_bytes(data.translate(_NO_PATHS))
        recipe, survey = Speech(), Survey(scratch=str(path.parent / "work"))
        with suppress(SourceError, OptionError):
            inputs = list(recipe.scan(str(path), survey))
            load = open_loader(recipe, str(path), survey)
            for item in inputs:
                with suppress(BadInputError):
                    assert item.problem or len(load(item)[0]["speech"].samples)

    return Target(seeds, run)


def common_voice(scratch: Path) -> Target:
    rows = b'c\ta.wav\t"Yes."\t0.05\nd\ta.wav\t"No\t\n'
    seeds = [b"client_id\tpath\tsentence\t%s\n" % last + rows for last in (b"age", b"offset")]
    return _table(scratch / "train.tsv", seeds)


def lhotse(scratch: Path) -> Target:
    source = {"type": "file", "channels": [0, 1], "source": "a.wav"}
    cut = {
        "id": "a",
        "start": 0.01,
        "duration": 0.05,
        "supervisions": [{"start": 0, "text": "hi", "speaker": "ann"}],
        "recording": {"sources": [source], "sampling_rate": 8000, "num_samples": 800},
        "custom": {"snr": 3},
    }
    kinds = [{"type": "MonoCut", "channel": 1}, {"type": "MultiCut", "channel": [0, 1]}]
    return _table(scratch / "cuts.jsonl", [json.dumps(cut | kind).encode() for kind in kinds])


def mp3_head(scratch: Path) -> Target:
    def run(data: bytes) -> None:
        if info := mp3_info(ByteView.of(data)):
            assert 8000 <= info.rate <= 48000
            assert 0 < info.frames <= 1152 * len(data)

    soundfile.write(file := io.BytesIO(), np.zeros(2000), 32000, format="MP3")
    head = file.getvalue()[:80]
    return Target([head, b"ID3\4\0\0\0\0\0\2ab" + head], run)
