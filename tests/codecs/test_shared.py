import os
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest

from shardprep.codecs.audio import Audio, Segment, cut, cut_shared
from shardprep.codecs.shared import Spool
from shardprep.errors import BadInputError

AUDIO = Audio(np.arange(200, dtype=np.int16).reshape(100, 2), 10)
CALLER = """
import sys, numpy as np
from shardprep.codecs.audio import Audio, Segment, cut_shared
from shardprep.codecs.shared import Spool

def decode():
    print("decoded")
    return Audio(np.arange(1 << 20, dtype=np.float32), 1)

print(flush=True)
sys.stdin.read()
for i in range(20):
    audio = cut_shared(Spool(sys.argv[1]), "a", decode, Segment(i, i + 1), 40)
    assert audio.samples.tolist() == [i]
"""


@pytest.mark.parametrize("dtype", ["int16", "float32", "float64"])
def test_a_recording_is_decoded_once_and_deleted_after_its_last_use(tmp_path, dtype):
    audio = Audio(AUDIO.samples.astype(dtype), 10)
    decode, folder = Mock(return_value=audio), tmp_path / "new"
    for segment in (Segment(5, 6), Segment(1, -1, 1), None, Segment(0, 10.2)):
        got = cut_shared(Spool(str(folder)), "cat a/b |", decode, segment, 4)
        assert (got.rate, got.samples.dtype) == (10, dtype)
        assert np.array_equal(got.samples, (cut(audio, segment) if segment else audio).samples)
    assert (decode.call_count, os.listdir(folder)) == (1, [])
    cut_shared(Spool(str(folder)), "cat a/b |", decode, None, 1)
    assert (decode.call_count, os.listdir(folder)) == (2, [])


def test_processes_share_one_decoding(tmp_path):
    arguments, pipe = [sys.executable, "-c", CALLER, str(tmp_path)], subprocess.PIPE
    with (
        subprocess.Popen(arguments, stdin=pipe, stdout=pipe) as one,
        subprocess.Popen(arguments, stdin=pipe, stdout=pipe) as other,
    ):
        for caller in (one, other):
            caller.stdout.readline()
        for caller in (one, other):
            caller.stdin.close()
        assert one.stdout.read() + other.stdout.read() == b"decoded\n"
    assert (one.returncode, other.returncode, os.listdir(tmp_path)) == (0, 0, [])


def test_a_rejection_is_remembered_but_a_fault_is_not(tmp_path):
    spool, decode = Spool(str(tmp_path)), Mock(side_effect=[OSError("disk"), BadInputError("é")])
    with pytest.raises(OSError, match="disk"):
        cut_shared(spool, "a", decode, None, 3)
    for _ in range(3):
        with pytest.raises(BadInputError, match=r"^é$"):
            cut_shared(spool, "a", decode, None, 3)
    assert (decode.call_count, os.listdir(tmp_path)) == (2, [])


def test_a_bad_segment_counts_as_a_use_and_spoils_no_other(tmp_path):
    spool = Spool(str(tmp_path))
    with pytest.raises(BadInputError, match="beyond"):
        cut_shared(spool, "a", lambda: AUDIO, Segment(50, 60), 2)
    assert len(cut_shared(spool, "a", pytest.fail, Segment(0, 1), 2).samples) == 10
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("spoil", [lambda d: b"", lambda d: d[:-8], lambda d: bytes(40) + d[40:]])
def test_a_half_written_recording_is_decoded_again(tmp_path, spoil):
    spool, decode = Spool(str(tmp_path)), Mock(return_value=AUDIO)
    cut_shared(spool, "a", lambda: AUDIO, None, 2)
    (path,) = tmp_path.iterdir()
    path.write_bytes(spoil(path.read_bytes()))
    for _ in range(2):
        assert np.array_equal(cut_shared(spool, "a", decode, None, 2).samples, AUDIO.samples)
    assert decode.call_count == 1
