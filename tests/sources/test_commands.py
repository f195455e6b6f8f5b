import os
import select
import signal
import subprocess
import sys
from functools import partial

import pytest

from shardprep.codecs.audio.wav import check_piped_size
from shardprep.errors import BadInputError
from shardprep.interface.limits import Limits
from shardprep.sources.kaldi.commands import run_command

CHECK = partial(check_piped_size, Limits())
HOLD_THE_FIFO = "(echo up; exec sleep 60) > fifo"


@pytest.fixture
def fifo(tmp_path):
    """Gives the next bytes written to a FIFO: none, once every writer has died."""
    os.mkfifo(tmp_path / "fifo")
    descriptor = os.open(tmp_path / "fifo", os.O_RDONLY | os.O_NONBLOCK)

    def read():
        assert select.select([descriptor], [], [], 30)[0]
        return os.read(descriptor, 100)

    yield read
    os.close(descriptor)


def test_a_command_runs_in_the_given_folder_with_no_input(tmp_path):
    data = bytes(range(256)) * 2000
    (tmp_path / "a").write_bytes(data)
    assert run_command("cat - a | tee /dev/stderr", str(tmp_path), 30, CHECK) == data


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("echo x; echo one >&2; echo two >&2; exit 3", "exited with status 3: two$"),
        ("false | echo x", "exited with status 1$"),
        ("true", "printed nothing$"),
        ("kill -9 $$", "killed by signal 9$"),
        ("no-such-program", "status 127: .*not found$"),
        ("echo \0", "NUL"),
    ],
)
def test_a_failure_is_a_quiet_rejection(tmp_path, text, reason, capfd):
    with pytest.raises(BadInputError, match=reason):
        run_command(text, str(tmp_path), 30, CHECK)
    assert capfd.readouterr() == ("", "")


def test_endless_output_is_stopped(tmp_path):
    with pytest.raises(BadInputError, match="printed more than"):
        run_command(
            "yes", str(tmp_path), 30, partial(check_piped_size, Limits(max_array_values=1 << 19))
        )


def test_a_time_out_kills_the_whole_pipeline_even_with_signals_blocked(tmp_path, fifo):
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        with pytest.raises(BadInputError, match=r"did not finish within 0\.5 s"):
            run_command(f"{HOLD_THE_FIFO} | cat", str(tmp_path), 0.5, CHECK)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    assert (fifo(), fifo()) == (b"up\n", b"")


def test_a_command_dies_with_its_caller(tmp_path, fifo):
    code = f"from {run_command.__module__} import *; run_command({HOLD_THE_FIFO!r}, '.', 60, None)"
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as caller:
        try:
            assert fifo() == b"up\n"
        finally:
            caller.kill()
    assert fifo() == b""
