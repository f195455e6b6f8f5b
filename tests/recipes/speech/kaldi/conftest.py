import io
import json
import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from shardprep import Speech
from shardprep.errors import BadInputError
from shardprep.interface import Survey
from shardprep.recipes.speech.encode import open_loader


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("shardprep.storage.retry.DISK_PAUSES", (0,))


@pytest.fixture
def write():
    """Saves text or bytes, and gives back the path."""

    def write(path, content):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def sound(write):
    """Saves audio whose samples count up from 0, so that a cut shows where it came from."""

    def sound(path, frames=800, rate=8000, channels=1):
        samples = np.arange(frames * channels, dtype=np.int16).reshape(frames, channels)
        file = io.BytesIO()
        soundfile.write(file, samples, rate, format=Path(path).suffix[1:].upper())
        return write(path, file.getvalue())

    return sound


@pytest.fixture
def scan(tmp_path_factory):
    """Takes a folder and `PATH,NAME,TYPE` strings. Loads as a worker in another process would."""

    def scan(*sources, **options):
        folder = next((str(source) for source in sources if "," not in str(source)), "")
        data = tuple(tuple(source.split(",")) for source in sources if "," in str(source))
        recipe = Speech(data=data, **options)
        survey = Survey(scratch=str(tmp_path_factory.mktemp("run") / "scratch"))
        inputs = [
            item._replace(payload=json.loads(json.dumps(item.payload)))
            for item in recipe.scan(folder, survey)
        ]
        load = open_loader(recipe, folder, pickle.loads(pickle.dumps(survey)))
        return SimpleNamespace(inputs=inputs, survey=survey, load=lambda item: load(item)[0])

    return scan


@pytest.fixture
def read(scan):
    """Scans and loads: `values` by id, and the reasons of the `rejected`."""

    def read(*sources, **options):
        corpus = scan(*sources, **options)
        corpus.values, corpus.rejected = {}, {}
        for item in corpus.inputs:
            try:
                corpus.values[item.id] = corpus.load(item)
            except BadInputError as error:
                corpus.rejected[item.id] = str(error)
        return corpus

    return read
