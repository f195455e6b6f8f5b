"""A recipe of text files, which a test steers through the files in a control folder."""

import ctypes
import os
import re
import signal
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from shardprep.errors import BadInputError
from shardprep.interface import LOCATION, Recipe, Record
from shardprep.sources.stamps import read_file
from tests.sources.listing import scan_folder

WEIGHT = 1000


@dataclass(frozen=True, kw_only=True)
class Notes(Recipe):
    name = "notes"
    copies: int = 1
    control: str = field(metadata=LOCATION)
    library: str = field(default="1.0", metadata=LOCATION)

    def scan(self, source, survey):
        return scan_folder(source, lambda path: path.endswith(".txt"), WEIGHT, survey)

    def encoder(self, source, survey):
        def encode(item):
            self._obey(item.id)
            text = read_file(source, item.files[0])
            if text.startswith(b"bad"):
                raise BadInputError("it is bad")
            yield Record([item.id], {"text": np.frombuffer(text * self.copies, np.uint8)})

        return encode

    def collator(self):
        raise NotImplementedError

    def libraries(self):
        return {"inkwell": self.library}

    def _obey(self, name):
        def ordered(order):
            return Path(self.control, f"{name}.{order}").exists()

        if "pytest" in sys.modules and any(map(ordered, ["crash", "segfault", "exit", "spin"])):
            raise AssertionError("this order would end pytest; mark the test `processes`")
        with open(Path(self.control, "log"), "a") as log:
            log.write(f"{name} {os.getpid()}\n")
        while ordered("hold"):
            time.sleep(0.01)
        if ordered("crash"):
            os.kill(os.getpid(), signal.SIGKILL)
        if ordered("segfault"):
            ctypes.string_at(0)
        if ordered("exit"):
            os._exit(3)
        if ordered("spin"):
            re.match("(a*)*b", "a" * 99)  # With the GIL held.
        if ordered("deny"):
            raise BadInputError("permission is denied")
        if ordered("bug"):
            raise ZeroDivisionError("a mistake")
        assert "pytest" in sys.modules or "torch" not in sys.modules  # In a worker.
