import base64
import json

import numpy as np
import pytest
import soundfile

from shardprep.codecs.audio import as_floats


@pytest.fixture
def speech(external):
    return external / "data" / "speech"


@pytest.fixture
def golden(external):
    """The cases of one kind that the reference can read."""
    cases = json.loads((external / "golden" / "speech.json").read_text())
    return lambda kind: [case for case in cases[kind] if not isinstance(case.get("result"), str)]


def test_tables_and_arks_equal_the_reference(read, write, golden):
    numeric = ("text_int", "csv_int", "text_float", "csv_float")
    tables, arks = [case for case in golden("tables") if case["type"] in numeric], golden("ark")
    assert tables
    assert arks
    for case in tables:
        value = read(f"{write('t', case['file'])},x,{case['type']}").values["a"]["x"]
        assert value.astype(case["result"]["dtype"]).tolist() == case["result"]["values"]
    for case in arks:
        write("t.ark", base64.b64decode(case["ark_base64"]))
        value = read("t.ark,x,kaldi_ark").values["a"]["x"]
        np.testing.assert_allclose(value, case["decoded"]["values"], atol=1e-4)


def test_turns_equal_the_reference(read, write, golden):
    cases = [case for case in golden("rttm") if "END" in case["file"]]
    assert cases
    for case in cases:
        turns = read(write("t", case["file"]) + ",x,rttm").values["a"]["x"]
        dense = np.zeros(turns[:2])
        for start, stop, speaker in turns.spans:
            dense[start:stop, speaker] = 1
        assert dense.tolist() == case["result"]["values"]


@pytest.mark.parametrize(("name", "count"), [("an4", 39), ("kaldi-feats", 3), ("mixed", 5)])
def test_real_kaldi_folders_are_read_whole(read, speech, name, count):
    corpus = read(speech / name, resample=16000)
    assert (len(corpus.values), corpus.rejected) == (count, {})


def test_real_arks_are_read_without_an_scp(read, speech):
    paths = list((speech / "arks").glob("*.ark"))
    assert paths
    for path in paths:
        corpus = read(f"{path},x,kaldi_ark")
        assert corpus.values
        assert not corpus.rejected


def test_each_segment_of_a_meeting_is_spoken_throughout(read, speech):
    folder = speech / "ami-rttm"
    corpus = read(folder, f"{folder}/debug.development.rttm,who,rttm")
    assert len(corpus.values) == 17
    whole, _ = soundfile.read(folder / "dev00.wav", dtype="float32")
    first = corpus.values["MEE009-dev00-001440"]["speech"]
    assert np.array_equal(as_floats(first.samples), whole[23040:212992])
    for value in corpus.values.values():
        length = len(value["speech"].samples)
        assert [0, length] in value["who"].spans[:, :2].tolist()
