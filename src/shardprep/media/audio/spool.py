"""Segments of a recording that cannot be seeked, such as a pipe's output or an MP3."""

from collections.abc import Callable

from shardprep.media import spool
from shardprep.media.audio.samples import Audio
from shardprep.media.audio.segments import Segment, bounds, pick_channel


class Spool(spool.Spool):
    def cut(
        self, key: str, decode: Callable[[], Audio], segment: Segment | None, uses: int
    ) -> Audio:
        """One of a recording's `uses` segments. Only the first caller runs `decode`."""
        samples, rate = self.use(
            key, decode, uses, lambda rate, frames: bounds(segment, rate, frames)
        )
        return Audio(pick_channel(samples, segment), rate)
