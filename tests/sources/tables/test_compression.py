import bz2
import gzip
import io
import lzma
import random
import tarfile

import pytest
import zstandard

from shardprep.errors import SourceError
from shardprep.sources.tables import read_lines

NOISE = random.Random(0)
TEXTS = [NOISE.randbytes(20).hex() + "é" for _ in range(4000)]
CONTENT = "\n".join(TEXTS).encode()

every_compression = pytest.mark.parametrize(
    "pack",
    [
        gzip.compress,
        bz2.compress,
        lzma.compress,
        zstandard.ZstdCompressor(write_checksum=True).compress,
    ],
    ids=["gzip", "bzip2", "xz", "zstd"],
)


@every_compression
def test_every_member_is_read_whatever_the_name_of_the_file(write, pack):
    content = pack(b"") + pack(CONTENT[:41]) + pack(CONTENT[41:]) + bytes(8)
    assert [line.text for line in read_lines(write(content))] == TEXTS


@every_compression
def test_a_compressed_manifest_gives_the_clean_result(fields, pack):
    assert fields(pack("image_path\r\né.png\r\n".encode("utf-16"))) == [{"image_path": "é.png"}]


@every_compression
@pytest.mark.parametrize(
    "damage", ["last byte", "half", "flipped", "second member", "start of next"]
)
def test_damage_is_never_a_short_read(write, pack, damage):
    whole = pack(CONTENT)
    content = {
        "last byte": whole[:-1],
        "half": whole[: len(whole) // 2],
        "flipped": whole[:-99] + bytes([whole[-99] ^ 1]) + whole[-98:],
        "second member": whole + b"?" + whole[1:],
        "start of next": whole + whole[:1],
    }[damage]
    with pytest.raises(SourceError, match=r"table\.txt: its .* (damaged|cut short)"):
        list(read_lines(write(content)))


def test_a_skippable_zstd_frame_is_skipped(write):
    content = b"\x50\x2a\x4d\x18\x04\0\0\0size" + zstandard.compress(b"a\n")
    assert [line.text for line in read_lines(write(content))] == ["a"]


def test_a_compressed_tar_is_refused_with_the_way_to_unpack_it(write):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo("triples.tsv"))
    with pytest.raises(SourceError, match="tar -xf"):
        list(read_lines(write(file.getvalue())))
