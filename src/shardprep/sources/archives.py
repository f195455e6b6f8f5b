"""Tar and zip archives, which are listed once and then read by offset, never unpacked."""

import bz2
import functools
import lzma
import os
import re
import shlex
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple

from shardprep.errors import BadInputError, SourceError
from shardprep.interface import FileStamp
from shardprep.interface.limits import Limits
from shardprep.sources.folders import hidden_part
from shardprep.sources.model import Blob, Extent, FileKind, Member
from shardprep.sources.stamps import explain_fault, stamp_file
from shardprep.storage import base_name, is_url, open_file, redact
from shardprep.storage.files import MOST_AHEAD

ReadRange = Callable[[int, int], bytes]

_OWN_SHARD = re.compile(r"shard-([0-9]{6,})\.tar")
_ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06")
_PROGRAMS = {
    b"\x1f\x8b\x08": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zXZ\0": "xz",
    b"BZh": "bzip2",
    b"\x04\x22\x4d\x18": "lz4",
}
_TAR_NAME = re.compile(r"\.(tar(\.(gz|zstd?|xz|bz2|lz4))?|tgz|tzst|txz|tbz2?)$", re.IGNORECASE)
_LINK = "it is a link, which is not followed; make the archive with the file itself"
_LONGEST_TAR_HEADER = 2**20
_MOST_PADDING = 4 * 2**20
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_LONGEST_ZIP_HEADER = 30 + 2 * 0xFFFF
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # The signature, and the lengths of two fields after it.
_ENOUGH_FOR_A_HEAD = (16 * 1024, 2**20)  # bzip2 gives nothing before a block of 900 kB ends.
_LZMA_MEMORY = 300 * 2**20
_DAMAGED = "its data in the zip is damaged"


def is_archive(name: str) -> bool:
    return name[-4:].lower() in (".zip", ".cbz") or bool(_TAR_NAME.search(name[-9:]))


class ArchiveEntry(NamedTuple):
    """A member as the listing found it."""

    name: str
    extent: Extent
    problem: str | None = None
    wanted: bool = False
    measure: Any = None


@dataclass
class Archive:
    stamp: FileStamp
    """Its path is relative to the source, and empty if it is the source."""
    name: str
    entries: list[ArchiveEntry] = field(default_factory=list)
    """The members in stored order, without hidden ones."""
    hidden: set[str] = field(default_factory=set)
    damage: str | None = None
    """Why no more than these members could be found."""
    is_tar: bool = False
    is_own: bool = False
    """Whether it is a shard that this package wrote."""

    def blob_of(self, entry: ArchiveEntry, path: str) -> Blob:
        """Return a member as a blob that goes by this path."""
        stamp = FileStamp(path, entry.extent.size, self.stamp.modified_ns)
        return Blob(stamp, Member(self.stamp.path, self.stamp.size, entry.extent))


def list_whole_archive(path: str, kind: FileKind, limits: Limits) -> Archive:
    """List an archive that is the whole source. One that cannot be read refuses the job."""
    try:
        stamp = stamp_file(".", path)
    except BadInputError as error:
        raise SourceError(f"{redact(path)}: {error}.\nCheck the path.") from None
    archive = list_archive(path, stamp._replace(path=""), kind, limits)
    if archive.damage and not archive.entries:
        raise SourceError(f"{redact(path)}: {archive.damage}")
    return archive


def list_archive(path: str, stamp: FileStamp, kind: FileKind, limits: Limits) -> Archive:
    """Go through an archive once. Damage ends the listing, and is kept as its reason."""
    archive = Archive(stamp, stamp.path or base_name(path))
    try:
        with open_file(path) as file:
            read = functools.partial(_read_range, file, MOST_AHEAD if is_url(path) else 0)
            for entry in _stored(archive, path, file, read):
                if not archive.entries and _starts_own_shard(archive.name, entry.name):
                    archive.is_own = True
                    break
                name = "/".join(step for step in entry.name.split("/") if step not in ("", "."))
                if ".." not in name.split("/") and (hidden := hidden_part(name)):
                    archive.hidden.add(hidden)
                else:
                    archive.entries.append(_examined(entry._replace(name=name), kind, limits, read))
    except BadInputError as error:
        archive.damage = str(error)
    except PermissionError:
        archive.damage = "permission to read the file is denied"
    except OSError as error:
        raise explain_fault(path, error) from error
    return archive


def _read_range(file: BinaryIO, read_through: int, start: int, stop: int) -> bytes:
    if 0 < (gap := start - file.tell()) <= read_through:
        file.read(gap)  # After a seek, reading ahead would start small again at every entry.
    file.seek(start)
    return file.read(max(stop - start, 0))


def _stored(archive: Archive, path: str, file: BinaryIO, read: ReadRange) -> Iterator[ArchiveEntry]:
    head = read(0, 512)
    if not head:
        raise BadInputError("the file is empty")
    shown = archive.stamp.path or (archive.name if is_url(path) else path)
    if reason := _why_compressed(shown, head):
        raise BadInputError(reason)
    named_zip = not _TAR_NAME.search(archive.name)  # A zip may start with anything.
    if head[257:262] != b"ustar" and (head.startswith(_ZIP_STARTS) or named_zip):
        return _zip_entries(file)
    archive.is_tar = True
    return _tar_entries(read, archive.stamp.size)


def _starts_own_shard(name: str, first_member: str) -> bool:
    shard = _OWN_SHARD.fullmatch(os.path.basename(name))
    return bool(shard and re.fullmatch(rf"{shard[1]}_\d{{6,}}\.\w+\.npy[.\w]*", first_member))


def _examined(entry: ArchiveEntry, kind: FileKind, limits: Limits, read: ReadRange) -> ArchiveEntry:
    extent, by_name = entry.extent, kind.by_name(entry.name)
    if is_archive(entry.name):
        reason = "an archive in an archive is not read; unpack the outer one"
        return entry._replace(problem=reason, wanted=True)
    problem = entry.problem
    if ".." in entry.name.split("/"):
        problem = "its name leads out of the archive"
    # A zip member's extent has a header too, and what cannot be compressed grows a little.
    elif (
        size := max(extent.size, (extent.stop - extent.start - 2**18) // 2)
    ) > limits.max_member_size:
        problem = f"it has {size:,} bytes, and --max-member-size is {limits.max_member_size:,}"
    if problem:
        return entry._replace(problem=problem, wanted=by_name is not False)
    if by_name is False:
        return entry
    content = functools.partial(content_of, extent, read)
    try:
        if not kind.accepts(entry.name, content):
            return entry
    except BadInputError as error:
        return entry._replace(problem=str(error), wanted=True)
    return ArchiveEntry(entry.name, extent, None, True, kind.measured(content, extent.size))


def _why_compressed(name: str, head: bytes) -> str | None:
    """Return why a compressed tar, which has no offsets, is refused, with the cure."""
    program = next((each for start, each in _PROGRAMS.items() if head.startswith(start)), None)
    if program is None or head[257:262] == b"ustar":
        return None
    plain = _TAR_NAME.sub("", name) + ".tar"
    if plain.lower() == name.lower():
        plain = plain.removesuffix(".tar") + "-plain.tar"
    return (
        "a compressed tar cannot be read by offset; "
        f"replace it with the result of: {program} -dc < {shlex.quote(name)} > {shlex.quote(plain)}"
    )


class _Headers:
    """The tar as `tarfile` sees it, which would allocate whatever a header claims."""

    def __init__(self, read: ReadRange) -> None:
        self._read = read
        self._position = 0

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        self._position = position

    def read(self, count: int) -> bytes:
        if not 0 <= count <= _LONGEST_TAR_HEADER:
            raise tarfile.ReadError
        data = self._read(self._position, self._position + count)
        self._position += len(data)
        return data


def _tar_entries(read: ReadRange, size: int) -> Iterator[ArchiveEntry]:
    """List a tar's files in stored order. Damage raises BadInputError when it is reached."""
    headers: Any = _Headers(read)
    offset = 0
    try:
        tar: Any = tarfile.TarFile(fileobj=headers, encoding="utf-8")
        while info := tar.next():
            tar.members.clear()
            if info.size < 0 or tar.offset <= offset:
                raise tarfile.ReadError
            if tar.offset > size:
                raise BadInputError(_cut_short(size, f", inside {info.name}"))
            offset = tar.offset
            if not info.isdir():
                extent = Extent(info.offset_data, info.offset_data + info.size, info.size)
                yield ArchiveEntry(info.name, extent, _tar_problem(info))
    except (tarfile.TarError, ValueError, IndexError, RecursionError):
        pass  # What lies at the offset tells why.
    _check_end(read, offset, size)


def _tar_problem(info: tarfile.TarInfo) -> str | None:
    if info.issym() or info.islnk():
        return _LINK
    if info.issparse():
        return "it is stored as a sparse file; make the tar without --sparse"
    return None if info.isreg() else "it is a device or a pipe, not a file"


def _check_end(read: ReadRange, offset: int, size: int) -> None:
    """`tarfile` takes a damaged or missing header for the end, so the end is checked here."""
    if size - offset < tarfile.BLOCKSIZE:
        raise BadInputError(_cut_short(size, ""))
    rest = read(offset, min(size, offset + _MOST_PADDING))
    if any(rest[: tarfile.BLOCKSIZE]):
        raise BadInputError(
            f"the tar has a damaged header at byte {offset:,}, and what follows it is lost"
            if offset
            else "it is neither a tar nor a zip, or its start is damaged"
        )
    if size - offset > _MOST_PADDING or rest.strip(b"\0"):
        raise BadInputError(
            f"the tar ends at byte {offset:,} of {size:,}, and the rest is not read; "
            "it is damaged, or several tars were joined"
        )


def _cut_short(size: int, where: str) -> str:
    return f"the tar is cut short at byte {size:,}{where}; copy it again"


def _zip_entries(file: BinaryIO) -> Iterator[ArchiveEntry]:
    """List a zip's files in stored order. A damaged directory raises BadInputError."""
    try:
        with zipfile.ZipFile(file) as archive:
            infos = sorted(archive.infolist(), key=lambda info: info.header_offset)
            end = archive.start_dir
    except (zipfile.BadZipFile, NotImplementedError, ValueError, struct.error):
        raise BadInputError(
            "the zip's directory, which is at its end, is missing or damaged; copy it again"
        ) from None
    stops = [info.header_offset for info in infos[1:]] + [end]
    for info, following in zip(infos, stops, strict=False):
        if not (name := _name(info)).endswith("/"):
            start = info.header_offset
            stop = min(following, end, start + _LONGEST_ZIP_HEADER + info.compress_size)
            extent = Extent(start, stop, info.file_size, info.compress_type, info.CRC)
            yield ArchiveEntry(name, extent, _zip_problem(info, extent))


def _name(info: zipfile.ZipInfo) -> str:
    name = info.filename
    if not info.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):  # Many programs write UTF-8 and do not say so.
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


def _zip_problem(info: zipfile.ZipInfo, extent: Extent) -> str | None:
    if info.flag_bits & _ENCRYPTED:
        return "it is encrypted; make the zip without a password"
    if stat.S_ISLNK(info.external_attr >> 16):
        return _LINK
    if info.compress_type not in _METHODS:
        method = zipfile.compressor_names.get(info.compress_type, info.compress_type)  # type: ignore[attr-defined]
        return f"it is compressed by the method {method}; make the zip with deflate"
    if extent.start < 0 or extent.stop - extent.start < info.compress_size:
        return "its place in the zip is damaged, or overlaps another member's"
    return None


def content_of(extent: Extent, read: ReadRange, count: int | None = None) -> bytes:
    """Return a member's content, or its first bytes unchecked. It never outgrows its `size`."""
    partly = count is not None and count < extent.size
    if extent.method is None:
        return read(extent.start, extent.start + count if count and partly else extent.stop)
    header = read(extent.start, min(extent.start + _LOCAL_HEADER.size, extent.stop))
    if len(header) < _LOCAL_HEADER.size or not header.startswith(b"PK\x03\x04"):
        raise BadInputError(f"its header at byte {extent.start:,} of the zip is damaged")
    start = extent.start + len(header) + sum(_LOCAL_HEADER.unpack(header)[1:])
    if count and partly:
        for enough in _ENOUGH_FOR_A_HEAD:
            head = _unpack(extent, read(start, min(start + enough, extent.stop)), count)
            if len(head) == count:
                return head
    stored = extent.method == zipfile.ZIP_STORED
    data = _unpack(extent, read(start, extent.stop), extent.size + (not stored))
    if len(data) > extent.size:
        raise BadInputError(f"it holds more than the {extent.size:,} bytes that the zip gives")
    if len(data) < extent.size or zlib.crc32(data) != extent.crc:
        raise BadInputError(f"{_DAMAGED}: the CRC does not match")
    return data[:count]


def _unpack(extent: Extent, data: bytes, most: int) -> bytes:
    try:
        if extent.method == zipfile.ZIP_DEFLATED:
            return zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, most)
        if extent.method == zipfile.ZIP_BZIP2:
            return bz2.BZ2Decompressor().decompress(data, most)
        if extent.method == zipfile.ZIP_LZMA:
            # A zip has the settings of an .lzma file's header, but not the size that ends it.
            alone = data[4:9] + b"\xff" * 8 + data[9:]
            decompressor = lzma.LZMADecompressor(lzma.FORMAT_ALONE, _LZMA_MEMORY)
            return decompressor.decompress(alone, min(most, extent.size))
    except (zlib.error, lzma.LZMAError, OSError):  # The last is bzip2's.
        raise BadInputError(_DAMAGED) from None
    return data[:most]
