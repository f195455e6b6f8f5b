"""Cuts as Lhotse writes them, compared with what it loads."""

import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from lhotse import AudioSource, CutSet, MonoCut, Recording, RecordingSet, SupervisionSegment

import shardprep
from tests.batches import assert_same
from tests.commands import rejections
from tests.recipes.speech import corpus


def recording(name, channels):
    samples = np.stack([corpus.waveform(20)[:: 1 - 2 * n] for n in range(channels)], 1)
    soundfile.write(name, samples, 16000)
    source = AudioSource("file", list(range(channels)), name)
    return Recording(name, [source], 16000, len(samples), len(samples) / 16000)


def said(start, text, speaker="ann"):
    return SupervisionSegment(text, "r", start, 0.1, text=text, speaker=speaker, language="en")


@pytest.fixture
def cuts(tmp_path, monkeypatch):
    """Their paths start at the working folder, which is not the manifest's."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "manifests").mkdir()
    mono, stereo = recording("mono.wav", 1), recording("stereo.flac", 2)
    two = [said(0.2, "there", "bo"), said(0, "hello")]
    return [
        replace(mono.to_cut(), id="whole", supervisions=[said(0, "all")]),
        # Its start and its length both round up, and its end does not.
        MonoCut("span", 0.100035, 0.300035, 0, two, recording=mono, custom={"snr": 3, "text": "x"}),
        MonoCut("right", 0.25, 0.5, 1, [said(0, "one")], recording=stereo),
        replace(stereo.to_cut(), id="both", start=0.5, duration=0.25, supervisions=[said(0, "2")]),
    ]


def prepared(cuts, source="manifests/cuts_train.jsonl.gz", **options):
    CutSet.from_cuts(cuts).to_file("manifests/cuts_train.jsonl.gz")
    shardprep.prepare("speech", source, "out", workers=1, **options)
    return list(shardprep.open("out"))


@pytest.mark.parametrize("source", ["manifests/cuts_train.jsonl.gz", "manifests", "manifests/*.gz"])
def test_cuts_give_what_lhotse_loads(cuts, source):
    samples = prepared(cuts, source)
    for sample, cut in zip(samples, cuts, strict=True):
        assert sample["__id__"] == cut.id
        assert_same(sample["speech"], cut.load_audio().T.squeeze())
    assert (samples[1]["text"], samples[1]["speaker"]) == ("hello there", "ann bo")
    kept = {"supervisions": cuts[1].to_dict()["supervisions"], "snr": 3, "custom_text": "x"}
    assert samples[1]["metadata"] == kept


def piped(cut):
    source = AudioSource("command", [0], "cat mono.wav")
    return replace(cut, recording=replace(cut.recording, sources=[source]))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda cut: cut.mix(cut), "is a MixedCut"),
        (lambda cut: cut.pad(duration=2).tracks[1].cut, "is a PaddingCut"),
        (lambda cut: cut.perturb_volume(2), 'has the transform "Volume"'),
        (piped, 'has a source of the type "command"'),
        (lambda cut: replace(cut, recording=None), "has no recording"),
    ],
)
def test_a_cut_that_must_be_computed_is_refused_by_name(cuts, change, named):
    with pytest.raises(shardprep.SourceError, match=f'jsonl.gz line 2: "odd" {named}'):
        prepared([cuts[0], replace(change(cuts[1]), id="odd")])


def test_a_broken_cut_costs_only_its_row(cuts, tmp_path):
    good = cuts[1].to_dict()
    faults = [{"start": "soon"}, {"channel": 3}, {"duration": 1e308}, {"type": "Slice"}, {}]
    rows = [good | fault | {"id": str(n)} for n, fault in enumerate(faults)]
    (tmp_path / "cuts.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert [each["__id__"] for each in prepared([], "cuts.jsonl", max_rejects=4)] == ["4"]
    assert "`$.start`" in rejections(tmp_path / "out")[0]["reason"]


def test_recordings_are_named_for_what_they_are(cuts):
    RecordingSet.from_recordings([cuts[0].recording]).to_file("recordings.jsonl.gz")
    with pytest.raises(shardprep.SourceError, match="lhotse cut simple"):
        prepared(cuts, "recordings.jsonl.gz")
