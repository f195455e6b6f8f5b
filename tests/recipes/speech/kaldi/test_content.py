import shutil

import h5py
import kaldiio
import numpy as np

import shardprep


def test_only_an_utterance_that_differs_has_other_content(scan, sound, write):
    def contents(names, odd=None):
        arrays = {name: np.ones((4 + (name == odd), 3), np.float32) for name in names}
        kaldiio.save_ark("feats.ark", arrays, scp="feats.scp")
        with h5py.File("extra.h5", "w") as file:
            file.update(arrays)
        write("wav.scp", "".join(f"{name} {sound(name + '.wav')}\n" for name in names))
        write("ints", "".join(f"{name} 1 2\n" for name in names))
        tables = ["feats.scp,feats,kaldi_ark", "extra.h5,extra,hdf5", "ints,ints,text_int"]
        found = scan("wav.scp,speech,sound", *tables)
        return {item.id: shardprep.Speech().content_of(item) for item in found.inputs}

    before, after = contents("bd"), contents("abcd", odd="d")
    assert after["b"] == before["b"]
    assert after["d"] != before["d"]


def test_more_segments_of_a_recording_leave_the_old_ones_alone(scan, sound, write):
    write("data/wav.scp", f"r {sound('r.ogg', 8000)}\n")
    found = []
    for cuts in ("b r 0 0.5\n", "a r 0.5 1\nb r 0 0.5\n", "b r 0 0.6\n"):
        write("data/segments", cuts)
        found.append(shardprep.Speech().content_of(scan("data").inputs[-1]))
    assert found[0] == found[1] != found[2]


def test_a_worker_without_the_drivers_scratch_runs_the_command_itself(scan, sound, write):
    write("data/wav.scp", f"r cat {sound('r.wav', 8000)} |\n")
    write("data/segments", "a r 0 0.5\nb r 0.5 1\n")
    corpus = scan("data", allow_commands=True)
    shutil.rmtree(corpus.survey.scratch)
    assert [corpus.load(item)["speech"].samples[0] for item in corpus.inputs] == [0, 4000]
