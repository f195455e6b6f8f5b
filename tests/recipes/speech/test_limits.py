import h5py
import kaldiio
import numpy as np
import pytest

import shardprep
from shardprep.errors import OptionError
from shardprep.interface.limits import LIMITS
from shardprep.interface.recipe import may_differ_in_a_mix
from tests.codecs.audio.sounds import encode, flac_declaring, noise
from tests.recipes.in_process import encoded
from tests.recipes.speech.corpus import write_kaldi_folder


def test_long_audio_is_rejected_whether_or_not_it_declares_its_length(tmp_path):
    files = {form: encode(noise(), form) for form in ("WAV", "FLAC", "MP3", "OGG")}
    for name, data in (files | {"unsized": flac_declaring(0)}).items():
        (tmp_path / name).write_bytes(data)
    values = [*files, "unsized", f"cat {tmp_path}/WAV |"]
    (tmp_path / "wav.scp").write_text("".join(f"u{n} {v}\n" for n, v in enumerate(values)))
    found = encoded(shardprep.Speech(max_audio_length=0.9, allow_commands=True), tmp_path)
    assert ["raise --max-audio-length" in reason for reason in found.reasons] == [True] * 6
    found = encoded(shardprep.Speech(max_audio_length=1, allow_commands=True), tmp_path)
    assert len(found.ids) == 6


def test_a_segment_of_a_longer_recording_is_within_the_limit(tmp_path):
    (tmp_path / "a.flac").write_bytes(encode(noise(), "FLAC"))
    (tmp_path / "wav.scp").write_text("a a.flac\n")
    (tmp_path / "segments").write_text("short a 0.5 0.7\nlong a 0 -1\n")
    assert encoded(shardprep.Speech(max_audio_length=0.5), tmp_path).ids == ["short"]


def test_a_pipe_that_never_ends_is_stopped_at_the_limit(tmp_path):
    (tmp_path / "head").write_bytes(encode(noise())[:40] + b"\xff" * 4)
    (tmp_path / "wav.scp").write_text(f"a cat {tmp_path}/head /dev/zero |")
    [reason] = encoded(shardprep.Speech(max_audio_length=10, allow_commands=True), tmp_path).reasons
    assert "--max-audio-length" in reason


@pytest.mark.parametrize("kind", ["npy", "kaldi_ark", "hdf5", "rand_float", "rttm"])
def test_a_large_array_is_rejected_until_the_limit_is_raised(tmp_path, kind):
    array, table = np.zeros((50, 2), np.float32), tmp_path / "table"
    np.save(tmp_path / "a.npy", array)
    turns = [f"SPEAKER a 1 0 9 <NA> <NA> {name} <NA>\n" for name in "xy"]
    if kind == "kaldi_ark":
        kaldiio.save_ark(str(table), {"a": array})
    elif kind == "hdf5":
        with h5py.File(table, "w") as file:
            file["a"] = array
    elif kind == "rttm":
        table.write_text("".join(turns) + "END a <NA> <NA> 50 <NA> <NA> <NA> <NA>\n")
    else:
        table.write_text("a a.npy" if kind == "npy" else "a 50,2")
    data = f"{table},x,{kind}"
    [reason] = encoded(shardprep.Speech(data=data, max_array_values=99), "").reasons
    assert "(50, 2) is over the limit of 99 values; raise --max-array-values" in reason
    assert encoded(shardprep.Speech(data=data, max_array_values=100), "").ids == ["a"]


@pytest.mark.parametrize("name", ["max_line_length", "max_audio_length", "max_array_values"])
def test_an_impossible_limit_is_named(name):
    with pytest.raises(OptionError, match=name.replace("_", "-")):
        shardprep.Speech(**{name: 0})


def test_datasets_with_other_limits_can_be_mixed(tmp_path):
    source = write_kaldi_folder(tmp_path / "in", 2)
    raised = {"max_line_length": "1GB", "max_audio_length": 1e6, "max_array_values": 10**10}
    for name, options in (("a", {}), ("b", raised)):
        shardprep.prepare("speech", source, tmp_path / name, workers=1, **options)
    both = shardprep.mix([tmp_path / "a", tmp_path / "b"])
    assert sum(len(batch["speech"]) for batch in shardprep.loader(both, batch_size=2)) == 4
    for recipe in (shardprep.Naflex, shardprep.Docs, shardprep.Triples):
        assert set(LIMITS) & set(vars(recipe())) <= may_differ_in_a_mix(recipe())
