import os

import pytest

from shardprep.errors import OptionError, SourceError


def test_a_kaldi_folder_gives_its_fields_and_then_those_of_data(read, write, sound):
    sound("c/a.wav")
    tables = {"wav.scp": "a.wav", "text": "HI", "utt2spk": "zoe", "feats.scp": "f.ark:2"}
    for name, value in (tables | {"f.ark": "[ 1.5 2 ]", "tokens": "7 8"}).items():
        write(f"c/{name}", f"a {value}\n")
    values = read("c", "c/tokens,tokens,text_int").values["a"]
    assert list(values) == ["speech", "text", "speaker", "feats", "tokens"]
    assert (values["text"], values["speaker"], values["feats"].tolist()) == ("HI", "zoe", [1.5, 2])
    with pytest.raises(OptionError, match="already that of c/text"):
        read("c", "c/tokens,text,text_int")


def test_features_without_audio_set_the_ids_and_ignore_segments(read, write):
    write("f.ark", "a [ 1.5 ]\n"), write("feats.scp", "a f.ark:2")
    write("text", "z NO\na HI"), write("segments", "nonsense")
    assert {key: list(value) for key, value in read(".").values.items()} == {"a": ["feats", "text"]}


def test_transcripts_are_found_beside_their_audio(read, write, sound):
    for name in ("a.wav", "b.1.flac", "d/c.WAV", "e.wav", "f.wav"):
        sound(f"c/{name}")
    write("c/a.TXT", "\ufeffone\r\nline\r\n"), write("c/b.1.lab", "two")
    write("c/d/c.normalized.txt", ""), write("c/f.txt", b"caf\xe9")
    write("c/notes.txt", "notes"), write("c/cover.png", "")
    os.symlink("nowhere", "c/g.wav"), write("c/g.txt", "gone")
    corpus = read("c")
    texts = {key: value["text"] for key, value in corpus.values.items()}
    assert texts == {"a.wav": "one line", "b.1.flac": "two", "d/c.WAV": ""}
    assert "no transcript" in corpus.rejected["e.wav"]
    assert "f.txt line 1" in corpus.rejected["f.wav"]
    assert "leads to nothing" in corpus.rejected["g.wav"]
    assert corpus.survey.passed_over == 2


def test_audio_needs_no_transcripts_and_may_have_any_name(read, sound):
    names = ["a b.wav", os.fsdecode(b"caf\xe9.wav")]
    for name in names:
        sound(f"c/{name}")
    corpus = read("c")
    assert [item.source for item in corpus.inputs] == list(corpus.values) == names
    assert corpus.survey.facts["sources"] == [["speech", "sound"]]


def test_librispeech_gives_utterance_ids_and_speakers(read, write, sound):
    sound("c/19/198/19-198-0000.flac"), sound("c/19/198/19-198-0001.flac")
    write("c/19/198/19-198.trans.txt", "19-198-0000 CHAPTER ONE\n19-198-0009 UNHEARD\n")
    write("c/README.TXT", "notes")
    corpus = read("c")
    assert list(corpus.values["19-198-0000"].values())[1:] == ["CHAPTER ONE", "19"]
    assert list(corpus.rejected) == ["19-198-0001"]
    assert corpus.inputs[0].source == "19/198/19-198-0000.flac"
    assert len(corpus.survey.warnings) == 1
    sound("c/19/198/19-198-0000.wav")
    with pytest.raises(SourceError, match=r"0000\.flac and .*0000\.wav"):
        read("c")


def test_a_folder_without_speech_is_refused(scan, write):
    write("c/text", "a HI")
    with pytest.raises(SourceError, match=r"no wav\.scp"):
        scan("c")


@pytest.mark.parametrize("name", ["manifest.jsonl", "labels.csv", "transcripts.txt", "text"])
def test_a_table_beside_loose_audio_is_named_unless_it_is_given(read, write, sound, name):
    sound("c/a.wav"), write("c/README.txt", "notes")
    assert not read("c").survey.warnings
    write(f"c/{name}", "a.wav hello")
    [warning] = read("c").survey.warnings
    assert f"such as {name} that are not read, so the dataset has no text" in warning
    given = read("c", f"c/{name},text,text")
    assert (given.values["a.wav"]["text"], given.survey.warnings) == ("hello", [])
