"""A proxy that slows and damages the replies of an HTTP server, and counts them."""

import json
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from scripts.servers.tether import tethered


class Counts(NamedTuple):
    requests: int
    body_bytes: int
    faults: int


class Proxy:
    def __init__(self, process: subprocess.Popen) -> None:
        self._process = process
        self._lock = threading.Lock()
        self.port = int(process.stdout.readline())
        self.endpoint = f"http://127.0.0.1:{self.port}"

    def configure(
        self,
        delay: float = 0.0,
        drop_every: int = 0,
        truncate_every: int = 0,
        stall_every: int = 0,
        flip_every: int = 0,
        fail_every: int = 0,
        match: str = "",
        refusal: tuple[int, str] = (503, "SlowDown"),
    ) -> None:
        """Replace all settings. Every request waits `delay` seconds, each on its own.

        From now, every nth request whose method and path hold `match` is dropped without a reply,
        cut short in the body, never answered, given a flipped bit in the middle of the body, or
        failed with the status and S3 code of `refusal`. Where two fall on one request, the first
        of these wins.
        """
        periods = {
            "drop": drop_every,
            "truncate": truncate_every,
            "stall": stall_every,
            "flip": flip_every,
            "fail": fail_every,
        }
        self._tell("configure", delay, periods, match, refusal)

    def counts(self) -> Counts:
        """All requests, the bytes in the bodies of their replies, and the faults dealt."""
        return Counts(*self._tell("counts"))

    def reset(self) -> None:
        """Set the counts to zero and end the delay and the faults."""
        self._tell("reset")

    def _tell(self, *order):
        with self._lock:
            print(json.dumps(order), file=self._process.stdin, flush=True)
            return json.loads(self._process.stdout.readline())


@contextmanager
def faulty_proxy(port: int) -> Iterator[Proxy]:
    """Stand in front of a loopback port, in a process that shares no GIL with the client."""
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("relay.py")), str(port)]
    with tethered(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield Proxy(process)
