"""Progress on stderr: a bar on a terminal, and occasional plain lines in a log."""

import sys
import time
from contextlib import ExitStack
from typing import Any

from shardprep.cli.messages import counted, readable_time, say, show_warning
from shardprep.write.progress import Progress

_SECONDS_BETWEEN_LINES = 15.0


class LogProgress(Progress, ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
        self._start = (0.0, 0)
        self._inputs = 0

    def scanned(self, inputs: int) -> None:
        if self._line_is_due():
            say(f"Found {counted(inputs, 'input')} so far.")

    def started(self, inputs: int, done: int) -> None:
        self._inputs, self._start = inputs, (time.monotonic(), done)
        if done:
            say(f"Resuming: {done:,} of {counted(inputs, 'input')} are done.")

    def advanced(self, done: int, rejected: int) -> None:
        began, done_before = self._start
        if done > done_before and self._line_is_due():
            rate = (done - done_before) / (time.monotonic() - began)
            left = readable_time((self._inputs - done) / rate)
            say(f"{done:,} of {self._inputs:,}, {rate:,.0f}/s, {left} left, {rejected:,} rejected")

    def warned(self, message: str) -> None:
        show_warning(message)

    def _line_is_due(self) -> bool:
        due = time.monotonic() >= self._next_line
        if due:
            self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
        return due


class BarProgress(LogProgress):
    def __init__(self) -> None:
        super().__init__()
        self._show_bar(desc="Scanning", delay=0.5)

    def scanned(self, inputs: int) -> None:
        self._bar.update(inputs - self._bar.n)

    def started(self, inputs: int, done: int) -> None:
        self.close()
        super().started(inputs, done)
        self._show_bar(desc="Preparing", total=inputs, initial=done)

    def advanced(self, done: int, rejected: int) -> None:
        if rejected:
            self._bar.set_postfix_str(f"{rejected:,} rejected", refresh=False)
        self._bar.update(done - self._bar.n)

    def warned(self, message: str) -> None:
        self._bar.clear()
        super().warned(message)

    def _show_bar(self, **look: Any) -> None:
        from tqdm import tqdm

        self._bar = self.enter_context(tqdm(unit=" inputs", leave=False, smoothing=0.1, **look))


def progress_for_stderr() -> LogProgress:
    return BarProgress() if sys.stderr.isatty() else LogProgress()
