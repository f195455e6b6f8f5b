import shutil

import numpy as np
import pytest
import soundfile
import webdataset

import shardprep
from tests.batches import assert_same
from tests.commands import contents, prep
from tests.recipes.speech import corpus
from tests.recipes.triples.plain import BERT, tokenizer_of


@pytest.fixture
def folder(tmp_path):
    return corpus.write_kaldi_folder(tmp_path / "data", 4)


def run(folder, **options):
    shardprep.prepare(shardprep.Speech(**options), folder, folder.parent / "out", workers=1)
    return shardprep.open(folder.parent / "out")


def test_audio_is_stored_as_int16_unless_that_would_change_it(folder):
    fine = np.array([0.5, 2.0**-23, -1.5], np.float32)
    soundfile.write(folder / "0.wav", fine, 16000, "FLOAT")
    dataset = run(folder)
    records = list(webdataset.WebDataset(dataset.shard_urls, shardshuffle=False).decode())
    assert_same(records[1]["speech.npy"], corpus.waveform(1))
    assert_same(dataset[0]["speech"], fine)
    [batch] = shardprep.loader(dataset)
    assert_same(batch, dataset.collate(list(dataset)))
    assert batch["speaker"] == ["s0", "s1", "s0", "s1"]


def test_a_copy_of_a_folder_gives_the_same_dataset(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "elsewhere/copy")
    assert run(folder).manifest == run(copy).manifest
    assert contents(tmp_path / "out") == contents(tmp_path / "elsewhere/out")


@pytest.mark.parametrize("source", [None, ""])
def test_tables_alone_need_no_source(folder, tmp_path, source):
    data = [(folder / "wav.scp", "speech", "sound")]
    shardprep.prepare("speech", source, tmp_path / "out", data=data, workers=1)
    assert len(shardprep.open(tmp_path / "out")) == 4
    with pytest.raises(shardprep.OptionError, match="give a Kaldi folder"):
        shardprep.prepare("speech", source, tmp_path / "nothing", workers=1)


def test_the_users_function_runs_before_the_tokenizer_and_may_change_the_fields(folder):
    (folder / "rttm").write_text(
        "".join(f"SPEAKER utt0{n} 1 0.01 0.02 <NA> <NA> a <NA> <NA>\n" for n in range(4))
    )
    options = {"preprocess_function": corpus.reshape, "tokenizer": BERT}
    dataset = run(folder, data=[(folder / "rttm", "turns", "rttm")], **options)
    assert dataset.names() == ("speech", "text", "turns", "Speaker.ID")
    assert dataset.manifest.rejected == 1
    sample = dataset["utt01"]
    assert_same(sample["speech"], (corpus.waveform(1) / np.float32(32768)) * np.float32(-0.1))
    ids = tokenizer_of(BERT)("hello wörld again", add_special_tokens=False).input_ids
    assert (sample["text"].tolist(), sample["Speaker.ID"].tolist()) == (ids, [1])
    assert np.flatnonzero(sample["turns"]).tolist() == list(range(80, 240))
    assert ["turns", "turns", "turns"] in dataset.manifest.facts["fields"]


@pytest.mark.slow
def test_a_function_in_the_working_folder_is_found_and_its_edit_is_noticed(folder, tmp_path):
    (tmp_path / "mine.py").write_text("def f(name, data): return {'n': [len(name)]}")
    command = ["speech", folder, "-o", "out", "--preprocess", "mine:f"]
    prep(*command, cwd=tmp_path)
    (tmp_path / "mine.py").write_text("def f(name, data): return {'n': [0]}")
    assert "preprocess_module was" in prep(*command, cwd=tmp_path, status=1).stderr
    assert shardprep.open(tmp_path / "out")[0]["n"].tolist() == [5]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (corpus.waver, "must always return the same names"),
        (corpus.fail, "KeyError: 'absent'"),
        ("no_such_module:f", "cannot be imported"),
        (lambda name, data: data, "top level of a module"),
    ],
)
def test_a_function_that_cannot_work_stops_the_job(folder, function, message):
    with pytest.raises(shardprep.ShardprepError, match=message):
        run(folder, preprocess_function=function)


def test_inference_gets_what_training_got(folder):
    stereo = np.stack([corpus.waveform(0), corpus.waveform(0)[::-1]], 1)
    soundfile.write(folder / "0.wav", stereo, 22050)
    dataset = run(folder, mono=True, resample=8000, tokenizer=BERT)
    for audio in (folder / "0.wav", (stereo, 22050)):
        sample = dataset.recipe.preprocess(speech=audio, text="Hello  wörld", speaker="s0")
        assert_same({**sample, "__id__": "utt00"}, dataset[0])
    assert sample["speech"].shape == (290,)


@pytest.mark.slow
def test_a_piped_recording_runs_once_for_segments_in_many_shards(folder, tmp_path):
    log = tmp_path / "log"
    pipes = [f"r{n} echo {n} >> {log}; cat {folder}/{n}.wav |\n" for n in (0, 2)]
    (folder / "wav.scp").write_text("".join(pipes))
    corpus.write_table(folder / "segments", ["r0 0 0.01", "r2 0 0.1", "r0 0.01 -1", "r2 0.1 -1"])
    command = ["speech", folder, "-o", tmp_path / "out", "--workers", 2, "--shard-size", 1]
    assert "--allow-commands" in prep(*command, status=1).stderr
    prep(*command, "--allow-commands")
    assert sorted(log.read_text().split()) == ["0", "2"]
    assert not (tmp_path / "out/.work").exists()
    samples = shardprep.open(tmp_path / "out")["utt03"]["speech"]
    assert (samples * 32768).tolist() == corpus.waveform(2)[1600:].tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": ["wav.scp,speech"]}, "PATH,NAME,TYPE"),
        ({"min_duration": 2, "max_duration": 1}, "--min-duration"),
        ({"tokenizer": BERT, "tokenize": ["speech"]}, "of the type text"),
    ],
)
def test_a_wrong_option_is_named(folder, options, message):
    with pytest.raises(shardprep.OptionError, match=message):
        run(folder, **options)


def test_a_real_kaldi_folder_gives_soundfiles_samples(external, tmp_path):
    folder = external / "data/speech/an4"
    prep("speech", folder, "-o", tmp_path)
    entries = [line.split() for line in (folder / "wav.scp").read_text().splitlines()]
    for (name, path), sample in zip(entries, shardprep.open(tmp_path), strict=True):
        assert sample["__id__"] == name
        assert_same(sample["speech"], soundfile.read(folder / path, dtype="float32")[0])


def test_a_mix_takes_any_spelling_of_the_same_options(folder, tmp_path):
    run(folder)
    one = shardprep.open(tmp_path / "out", not_sequence="speech")
    other = shardprep.open(tmp_path / "out", not_sequence=["speech"], float_dtype=np.float32)
    assert len(shardprep.mix([one, other])) == 8
