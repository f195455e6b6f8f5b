"""Table entries that are shell commands, such as `sox a.sph -t wav - |`."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from shardprep.errors import SourceError
from shardprep.interface.limits import Limits
from shardprep.media.arrays import decode_ark_object
from shardprep.media.audio import Audio, decode_audio, run_command
from shardprep.sources.stamps import with_faults_explained
from shardprep.sources.tables.join import KeyedRow


class Commands:
    """Runs them in the folder where the job started. Output that the scan saw is kept."""

    def __init__(self, scratch: str, timeout: float, limits: Limits) -> None:
        self._scratch, self._timeout, self._limits = scratch, timeout, limits
        self._folder = os.getcwd()
        self._kept: dict[str, Path] = {}

    def value(self, entry: str, kind: str) -> Audio | NDArray[Any]:
        decode = decode_audio if kind == "sound" else decode_ark_object
        return decode(self.output(entry), self._limits)

    def output(self, entry: str) -> bytes:
        kept = self._kept.get(entry)
        if kept and os.path.exists(kept):  # On another machine it does not.
            return with_faults_explained(str(kept), kept.read_bytes)
        command = entry.removesuffix("|").rstrip()
        return with_faults_explained(
            self._folder, lambda: run_command(command, self._folder, self._timeout, self._limits)
        )

    def keep(self, entry: str, output: bytes) -> None:
        path = Path(self._scratch, "output-" + hashlib.sha256(entry.encode()).hexdigest())
        with_faults_explained(str(path), lambda: _save(path, output))
        self._kept[entry] = path


def is_command(entry: str) -> bool:
    return entry.endswith("|")


def without_commands(path: str, rows: Iterable[KeyedRow]) -> Iterator[KeyedRow]:
    for row in rows:
        if is_command(row.value):
            raise SourceError(
                f"{path} line {row.line}: `{row.value}` is a shell command.\n"
                "If you trust every command in this table, pass --allow-commands to run them."
            )
        yield row


def _save(path: Path, output: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(output)
