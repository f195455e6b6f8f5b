import os
import shutil
from pathlib import Path

import pytest

from shardprep.errors import JobError, OptionError, SourceError, StorageError


def test_paths_are_tried_in_the_working_folder_and_then_beside_the_table(read, write, sound):
    sound("wav/a.wav", 10), sound("c/wav/a.wav", 20), sound("c/wav/b c.wav", 30)
    corpus = read(write("c/t", "a wav\\a.wav\nb wav\\b c.wav\nc wav/c.wav\nd\n") + ",x,sound")
    assert [len(value["x"].samples) for value in corpus.values.values()] == [10, 30]
    assert corpus.rejected == {
        "c": "x: wav/c.wav: the file does not exist",
        "d": "x: no path follows the id",
    }


def test_inputs_are_the_same_for_a_copy_and_from_any_folder(scan, write, sound, monkeypatch):
    sound("c/a.wav")
    write("c/wav.scp", "a a.wav\nb b.wav\n")
    inputs = scan("c").inputs
    shutil.copytree("c", "copy")
    assert scan(os.path.abspath("copy")).inputs == inputs
    monkeypatch.chdir("copy")
    assert scan(".").inputs == inputs


def test_a_file_that_changes_or_goes_after_the_scan_stops_the_job(scan, write, sound):
    corpus = scan(write("t", f"a {sound('a.wav')}") + ",x,sound")
    write("a.wav", "no longer audio")
    with pytest.raises(JobError, match=r"a\.wav changed"):
        corpus.load(corpus.inputs[0])
    os.remove("a.wav")
    with pytest.raises(StorageError, match=r"a\.wav cannot be read"):
        corpus.load(corpus.inputs[0])


def test_mixed_rates_name_both_files_and_the_cure(read, write, sound):
    write("t", f"a {sound('a.wav')}\nb {sound('b.flac', 1600, 16000, 2)}\n")
    message = r"t line 2: b.flac is 16000 Hz, but a.wav \(line 1\) is 8000 Hz.\n.*--resample"
    with pytest.raises(SourceError, match=message):
        read("t,x,sound")
    corpus = read("t,x,sound", resample=8000)
    assert corpus.survey.facts["sample_rates"] == {"x": 8000}
    assert corpus.values["b"]["x"].samples.shape == (800, 2)
    assert read("t,x,sound", resample=8000, mono=True).values["b"]["x"].samples.shape == (800,)


def test_each_field_has_a_rate_of_its_own(read, write, sound):
    write("t", f"a {sound('a.wav')}"), write("u", f"a {sound('b.wav', rate=16000)}")
    rates = read("t,x,sound", "u,y,kaldi_ark").survey.facts["sample_rates"]
    assert rates == {"x": 8000, "y": 16000}


def test_durations_outside_the_bounds_are_rejections(read, write, sound):
    write("t", "".join(f"{n} {sound(f'{n}.wav', n)}\n" for n in (799, 800, 1600, 1601)))
    for kind in ("sound", "kaldi_ark"):
        corpus = read(f"t,x,{kind}", min_duration=0.1, max_duration=0.2)
        assert list(corpus.values) == ["800", "1600"]
        assert "--min-duration 0.1" in corpus.rejected["799"]
        assert "--max-duration 0.2" in corpus.rejected["1601"]
    with pytest.raises(OptionError, match="no source holds any"):
        read("t,x,text", min_duration=1)


def test_segments_are_cut_at_the_nearest_samples(read, write, sound):
    write("wav.scp", f"r {sound('r.wav', channels=2)}\nunused r.wav\n")
    lines = ["a r 0.00007 0.001 0", "b r 0.099 -1 1", "c r 0.099 0.102 0", "far r 0 9"]
    lines += ["back r 2 1", "comma r 0,01 0,02", "lost q 0 1", "short r 1", "nan r 0 nan"]
    write("segments", "\n".join(lines))
    corpus = read(".")
    assert {key: value["speech"].samples.tolist() for key, value in corpus.values.items()} == {
        "a": list(range(2, 16, 2)),
        "b": list(range(1585, 1600, 2)),
        "c": list(range(1584, 1600, 2)),
    }
    assert corpus.inputs[0].source == "segments line 1 (a)"
    assert "speech: r.wav: " in corpus.rejected["far"]
    assert "segments line 6: '0,01' is not a time" in corpus.rejected["comma"]
    assert "'q' is not in wav.scp" in corpus.rejected["lost"]
    assert "'unused'" in corpus.survey.warnings[0]


def test_weights_follow_the_stored_size(read, write, sound):
    write("wav.scp", f"r {sound('r.wav', 32000)}"), write("segments", "a r 0 1\nb r 1 -1")
    for options in ({}, {"resample": 16000}):
        corpus = read(".", **options)
        for item in corpus.inputs:
            stored = corpus.values[item.id]["speech"].samples.nbytes
            assert 0 < item.weight - stored < 4096  # The rest is the tar's own headers.


def test_a_wav_scp_may_point_into_an_ark(read, write, sound):
    write("w.ark", b"r " + Path(sound("r.wav")).read_bytes())
    write("wav.scp", "r w.ark:2"), write("segments", "a r 0 0.0005\nb r 0.0005 0.001")
    assert read(".").values["b"]["speech"].samples.tolist() == [4, 5, 6, 7]


@pytest.mark.parametrize("kind", ["sound", "kaldi_ark"])
def test_commands_run_only_when_allowed_and_then_once_each(read, write, sound, kind):
    sound("a.wav")
    ends = {"bad": "exit 1", "a": "cat a.wav", "b": "cat a.wav", "late": "cat a.wav; exit 3"}
    write("c/t", "".join(f"{key} echo {key} >>ran; {end} |\n" for key, end in ends.items()))
    with pytest.raises(SourceError, match=r"(?s)c/t line 1.*--allow-commands"):
        read(f"c/t,x,{kind}")
    assert not os.path.exists("ran")
    corpus = read(f"c/t,x,{kind}", allow_commands=True)
    assert [len(value["x"].samples) for value in corpus.values.values()] == [800, 800]
    assert "status 1" in corpus.rejected["bad"]
    assert "status 3" in corpus.rejected["late"]
    assert Path("ran").read_text().split() == list(ends)
    assert corpus.survey.facts["sample_rates"] == {"x": 8000}


def test_a_piped_recording_runs_once_for_all_its_segments(read, write, sound):
    sound("a.wav")
    write("wav.scp", "".join(f"{key} echo {key} >>ran; cat a.wav |\n" for key in "rs"))
    write("segments", "a r 0 0.01\nb s 0 0.01\nc r 0.01 0.02\nd s 0.02 0.03\n")
    corpus = read(".", allow_commands=True)
    assert [value["speech"].samples[0] for value in corpus.values.values()] == [0, 0, 80, 160]
    corpus.load(corpus.inputs[0])  # A trial of the first utterance loads it once more.
    assert Path("ran").read_text().split() == ["r", "s"]


def test_a_later_command_with_another_rate_stops_the_job(scan, write, sound):
    write("t", f"a cat {sound('a.wav')} |\nb cat {sound('b.wav', rate=16000)} |\n")
    corpus = scan("t,x,sound", allow_commands=True)
    with pytest.raises(SourceError, match=r"(?s)t line 2.*b\.wav.*a\.wav.*line 1.*--resample"):
        corpus.load(corpus.inputs[1])


def test_a_command_that_overruns_is_a_rejection(read, write):
    corpus = read(write("t", "a sleep 30 |") + ",x,sound", allow_commands=True, command_timeout=0.1)
    assert "did not finish" in corpus.rejected["a"]
