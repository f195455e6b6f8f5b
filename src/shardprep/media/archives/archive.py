"""Going through an archive once, to learn what it holds."""

import functools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from shardprep.errors import BadInputError
from shardprep.interface import FileStamp
from shardprep.media.archives.compressed import EXTENSION, why_compressed
from shardprep.media.archives.members import Member, ReadRange, content_of
from shardprep.media.archives.tars import tar_members
from shardprep.media.archives.zips import zip_members
from shardprep.media.files import explain_fault
from shardprep.media.folders import hidden_part
from shardprep.media.search import Search
from shardprep.storage import base_name, is_url, open_source
from shardprep.storage.ranged_file import MOST_AHEAD

_OWN_SHARD = re.compile(r"shard-([0-9]{6,})\.tar")
_ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06")


def is_archive(name: str) -> bool:
    return name[-4:].lower() in (".zip", ".cbz") or bool(EXTENSION.search(name[-9:]))


@dataclass
class Archive:
    stamp: FileStamp
    """Its path is relative to the source, and empty if it is the source."""
    name: str
    members: list[Member] = field(default_factory=list)
    """In stored order, without hidden ones."""
    hidden: set[str] = field(default_factory=set)
    damage: str | None = None
    """Why no more than these members could be found."""
    is_tar: bool = False
    is_own: bool = False
    """Whether it is a shard that this package wrote."""

    def stamp_of(self, member: Member, path: str) -> FileStamp:
        return FileStamp(path, member.span.size, self.stamp.modified_ns)

    def place(self, members: list[Member]) -> dict[str, Any]:
        """What a worker needs to read these as an input's files."""
        spans = [list(member.span) for member in members]
        return {"archive": self.stamp.path, "size": self.stamp.size, "spans": spans}


def read_archive(path: str, stamp: FileStamp, search: Search) -> Archive:
    archive = Archive(stamp, stamp.path or base_name(path))
    try:
        with open_source(path) as file:
            read = functools.partial(_read_range, file, MOST_AHEAD if is_url(path) else 0)
            for member in _stored(archive, path, file, read):
                if not archive.members and _starts_own_shard(archive.name, member.name):
                    archive.is_own = True
                    break
                name = "/".join(step for step in member.name.split("/") if step not in ("", "."))
                if ".." not in name.split("/") and (hidden := hidden_part(name)):
                    archive.hidden.add(hidden)
                else:
                    archive.members.append(_examined(member._replace(name=name), search, read))
    except BadInputError as error:
        archive.damage = str(error)
    except PermissionError:
        archive.damage = "permission to read the file is denied"
    except OSError as error:
        raise explain_fault(path, error) from error
    return archive


def _read_range(file: BinaryIO, read_through: int, start: int, stop: int) -> bytes:
    if 0 < (gap := start - file.tell()) <= read_through:
        file.read(gap)  # After a seek, reading ahead would start small again at every member.
    file.seek(start)
    return file.read(max(stop - start, 0))


def _stored(archive: Archive, path: str, file: BinaryIO, read: ReadRange) -> Iterator[Member]:
    head = read(0, 512)
    if not head:
        raise BadInputError("the file is empty")
    shown = archive.stamp.path or (archive.name if is_url(path) else path)
    if reason := why_compressed(shown, head):
        raise BadInputError(reason)
    named_zip = not EXTENSION.search(archive.name)  # A zip may start with anything.
    if head[257:262] != b"ustar" and (head.startswith(_ZIP_STARTS) or named_zip):
        return zip_members(file)
    archive.is_tar = True
    return tar_members(read, archive.stamp.size)


def _starts_own_shard(name: str, first_member: str) -> bool:
    shard = _OWN_SHARD.fullmatch(os.path.basename(name))
    return bool(shard and re.fullmatch(rf"{shard[1]}_\d{{6,}}\.\w+\.npy[.\w]*", first_member))


def _examined(member: Member, search: Search, read: ReadRange) -> Member:
    span, by_name = member.span, search.by_name(member.name)
    if is_archive(member.name):
        reason = "an archive in an archive is not read; unpack the outer one"
        return member._replace(problem=reason, wanted=True)
    problem = member.problem
    if ".." in member.name.split("/"):
        problem = "its name leads out of the archive"
    # A zip's span has a header too, and what cannot be compressed grows a little.
    elif (size := max(span.size, (span.stop - span.start - 2**18) // 2)) > search.max_member_size:
        problem = f"it has {size:,} bytes, and --max-member-size is {search.max_member_size:,}"
    if problem:
        return member._replace(problem=problem, wanted=by_name is not False)
    if by_name is False:
        return member
    content = functools.partial(content_of, span, read)
    try:
        if not search.accepts(member.name, content):
            return member
    except BadInputError as error:
        return member._replace(problem=str(error), wanted=True)
    return Member(member.name, span, None, True, search.measured(content, span.size))
