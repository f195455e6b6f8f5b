"""Tar and zip archives and WebDataset shards, read by offset and never unpacked."""

from shardprep.media.archives.archive import Archive, is_archive, read_archive
from shardprep.media.archives.inputs import Scanned, scan_archive
from shardprep.media.archives.members import Member, Span, content_of
from shardprep.media.archives.sidecars import parse_sidecar

__all__ = [
    "Archive",
    "Member",
    "Scanned",
    "Span",
    "content_of",
    "is_archive",
    "parse_sidecar",
    "read_archive",
    "scan_archive",
]
