import dataclasses

import numpy as np
import pytest

import shardprep
from tests.batches import assert_same
from tests.recipes.speech import corpus

WAVE = corpus.waveform(0)
FLOATS = WAVE / np.float32(32768)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return corpus.write_kaldi_folder(tmp_path_factory.mktemp("inference") / "data", 1)


@pytest.fixture(scope="module")
def dataset(folder):
    shardprep.prepare("speech", folder, folder.parent / "out", mono=True, workers=1)
    return shardprep.open(folder.parent / "out")


def test_every_form_of_audio_gives_what_training_got(dataset, folder):
    arrays = [WAVE, FLOATS, FLOATS.astype(float), FLOATS.tolist(), np.stack([WAVE, WAVE], 1)]
    files = [folder / "0.wav", str(folder / "0.wav")]
    for audio in [*files, *arrays, *((array, 16000) for array in arrays)]:
        sample = dataset.recipe.preprocess(speech=audio, text="Hello  wörld", speaker="s0")
        assert_same({**sample, "__id__": "utt00"}, dataset[0])


def test_one_channel_has_one_axis_as_in_a_dataset():
    assert_same(shardprep.Speech().preprocess(speech=(WAVE[:, None], 16000))["speech"], FLOATS)


def test_another_rate_than_the_datasets_is_refused_and_the_cure_works(dataset):
    with pytest.raises(shardprep.OptionError, match=r"(?s)44100 Hz.*resample=16000"):
        dataset.recipe.preprocess(speech=(FLOATS[:441], 44100))
    recipe = dataclasses.replace(dataset.recipe, resample=16000)
    assert recipe.preprocess(speech=(FLOATS[:441], 44100))["speech"].shape == (160,)


@pytest.mark.parametrize(
    ("audio", "message"),
    [
        ((np.stack([FLOATS, FLOATS]), 16000), "channels last"),
        (FLOATS[None], "channels last"),
        (FLOATS[:, None, None], "channels last"),
        (WAVE.astype(np.int32), "floats or int16"),
        ("absent.wav", "absent.wav"),
    ],
)
def test_audio_that_would_be_misread_is_refused(dataset, audio, message):
    with pytest.raises(shardprep.ShardprepError, match=message):
        dataset.recipe.preprocess(speech=audio)


def test_a_datasets_rates_are_no_option(dataset):
    assert dataset.recipe == shardprep.Speech(mono=True)
    assert dataset.recipe.options() == dataset.manifest.options
