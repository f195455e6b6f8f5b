import pytest

from shardprep.errors import SourceError


def turn(first, second, speaker="zoe", recording="r", fields=9):
    return f"SPEAKER {recording} 1 {first} {second} <NA> <NA> {speaker}{' <NA>' * (fields - 8)}\n"


def end(length, recording="r"):
    return f"END {recording} <NA> <NA> {length} <NA> <NA> <NA> <NA>\n"


@pytest.fixture
def turns(read, write, sound):
    """The turns of each utterance, for a recording `r` of 800 samples at 8 kHz."""

    def turns(text, *sources, **options):
        write("wav.scp", f"r {sound('r.wav')}")
        corpus = read(*sources, write("t.rttm", text) + ",who,rttm", **options)
        found = {key: value["who"] for key, value in corpus.values.items()}
        return {key: (*who[:2], who.spans.tolist()) for key, who in found.items()} | corpus.rejected

    return turns


@pytest.mark.parametrize("last", [end(10), "END\tr <NA> 10 <NA> <NA> <NA> <NA>"])
def test_espnet_ends_are_inclusive_and_clipped(turns, last):
    text = turn(2, 4) + turn(4, 6, "adam") + turn(8.9, 20) + turn(30, 40) + last
    assert turns(text) == {"r": (10, 2, [[2, 5, 0], [4, 7, 1], [8, 10, 0]])}


def test_a_recording_may_be_silent_but_not_lack_its_end(turns):
    found = turns(end(3) + turn(1, 2, recording="s"))
    assert found["r"] == (3, 0, [])
    assert "none for 's'" in found["s"]


def test_a_backward_turn_is_left_out_with_a_warning(read, write):
    corpus = read(write("t", turn(5, 2) + end(9)) + ",who,rttm")
    assert corpus.values["r"]["who"].spans.shape == (0, 3)
    assert "t line 1" in corpus.survey.warnings[0]


@pytest.mark.parametrize("fields", [9, 10])
def test_nist_turns_take_their_rate_and_length_from_the_audio(turns, fields):
    text = ";; a note\nSPKR-INFO r 1 <NA> <NA> <NA> unknown al <NA>\n"
    text += turn(0.01, 0.02, fields=fields) + turn(0.09, 5, "al", fields=fields)
    assert turns(text, ".") == {"r": (800, 2, [[80, 240, 0], [720, 800, 1]])}


def test_turns_may_be_listed_before_their_audio(read, write, sound):
    write("t", turn(0.01, 0.02)), write("u", f"r {sound('r.wav')}")
    values = read("t,who,rttm", "u,x,sound").values["r"]
    assert (list(values), values["who"].length) == (["who", "x"], 800)


@pytest.mark.parametrize("text", [turn(80, 239) + end(800), turn(0.01, 0.02)])
def test_turns_follow_resampling_and_segments(turns, write, text):
    assert turns(text, ".", resample=16000) == {"r": (1600, 1, [[160, 480, 0]])}
    write("segments", "a r 0 0.02\nb r 0.02 0.05\nc r 0.05 -1\n")
    assert turns(text, ".", resample=16000) == {
        "a": (320, 1, [[160, 320, 0]]),
        "b": (480, 1, [[0, 160, 0]]),
        "c": (800, 1, []),
    }


def test_turns_of_a_segment_itself_are_not_shifted(turns, write):
    write("segments", "a r 0.05 0.1")
    assert turns(turn(0.01, 0.02, recording="a"), ".") == {"a": (400, 1, [[80, 240, 0]])}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (turn(2, 4), "could be ESPnet's"),
        (turn(2, 4, fields=10) + end(9), "mixes two dialects"),
        (turn(0.5, 2), "no source holds the audio"),
        (turn(0.5, 2).replace(" ", ","), "line 1.*not a line of RTTM"),
    ],
)
def test_the_dialect_is_never_guessed(turns, text, message):
    with pytest.raises(SourceError, match=message):
        turns(text)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (turn("0,01", "0,02", fields=10), "line 1: '0,01' is not a time"),
        (turn(0.01, -1), "negative"),
        (turn(0.01, 1, "two names", fields=10), "this has 11"),
        (turn(400, 500, fields=10), "its audio ends at 0.1 s"),
        (end(3) + end(4), "another length"),
    ],
)
def test_turns_that_cannot_be_right_reject_their_recording(turns, text, reason):
    assert reason in turns(text, ".")["r"]
