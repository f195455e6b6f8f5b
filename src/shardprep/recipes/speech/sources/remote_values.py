"""The values of files at URLs, which any thread may read."""

from functools import lru_cache
from typing import Any

from numpy.typing import NDArray

from shardprep.errors import BadInputError
from shardprep.interface import FileStamp
from shardprep.interface.limits import Limits
from shardprep.media.arrays import decode_npy, parse_ark_entry, read_ark
from shardprep.media.audio import Audio, Segment, read_audio
from shardprep.media.audio.reader import decode_span, is_cut_by_range
from shardprep.media.audio.span import Span
from shardprep.recipes.speech.sources.entries import Entry, is_in_ark
from shardprep.recipes.speech.sources.fields import FieldSource
from shardprep.sources.stamps import check_stamp, checked_copy, with_faults_explained

_ARK_HEADER_BYTES = 4096
_FETCHED_ON_TRUST = 64 << 20  # The rest waits until the header has passed the limits.


class RemoteValues:
    def __init__(self, scratch: str, limits: Limits) -> None:
        self._scratch, self._limits = scratch, limits
        self.copy_of = lru_cache(256)(self._copy)
        self._is_cut_by_range = lru_cache(256)(_is_cut_by_range)

    def read(
        self, url: str, stamp: FileStamp, field: FieldSource, entry: Entry, segment: Segment | None
    ) -> Audio | NDArray[Any]:
        """One value, or a segment of a seekable recording. Not for HDF5, which needs `copy_of`."""
        if segment and not self._is_cut_by_range(url, stamp):
            copy = self.copy_of(url, stamp)
            return with_faults_explained(copy, lambda: read_audio(copy, segment, self._limits))
        try:
            value = with_faults_explained(
                url, lambda: _decode(url, stamp, field, entry, segment, self._limits)
            )
        except BadInputError:
            check_stamp(url, stamp)  # A file that has been replaced looks damaged.
            raise
        check_stamp(url, stamp)
        return value

    def _copy(self, url: str, stamp: FileStamp) -> str:
        return checked_copy(url, stamp, self._scratch)


def _is_cut_by_range(url: str, stamp: FileStamp) -> bool:
    return is_cut_by_range(Span.at(url, stamp.size))


def _decode(
    url: str,
    stamp: FileStamp,
    field: FieldSource,
    entry: Entry,
    segment: Segment | None,
    limits: Limits,
) -> Audio | NDArray[Any]:
    if segment:
        return decode_span(Span.at(url, stamp.size), url, segment, limits)
    if is_in_ark(field, entry["text"]):
        inside = parse_ark_entry(entry["text"])
        ark = Span.at(url, stamp.size, min(entry["size"] + _ARK_HEADER_BYTES, _FETCHED_ON_TRUST))
        return read_ark(ark, inside.offset, inside.ranges, limits)
    whole = Span.at(url, stamp.size, _FETCHED_ON_TRUST)
    return (
        decode_npy(whole, limits) if field.type == "npy" else decode_span(whole, url, limits=limits)
    )
