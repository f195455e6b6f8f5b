import gzip
import random
import struct
import subprocess
import tarfile
import tracemalloc
import zipfile

import pytest

import shardprep
from shardprep.errors import BadInputError, JobError
from shardprep.interface import Survey
from shardprep.sources.reading import RowEncoder
from tests.archives import jpeg, prepared, write_img2dataset, write_tar, write_zip
from tests.commands import prep

IMAGES = {f"{name}.jpg": jpeg(number) for number, name in enumerate("abc")}


def _reader(source):
    return RowEncoder(shardprep.Naflex().open_source(str(source)), None)


def outcomes(source, **options):
    """Each input's bytes, or the reason to reject it."""
    files, found = _reader(source), {}
    for item in shardprep.Naflex(**options).scan(str(source), Survey()):
        try:
            found[item.source] = item.problem or files.open(item).read()
        except BadInputError as error:
            found[item.source] = str(error)
    return found


def patch_directory(path, field, layout, value):
    """Change a field of the first entry in a zip's directory."""
    data = bytearray(path.read_bytes())
    struct.pack_into(layout, data, data.index(b"PK\x01\x02") + field, value)
    path.write_bytes(data)


def test_a_tar_that_is_cut_anywhere_says_so_and_keeps_only_whole_samples(tmp_path):
    tar = write_img2dataset(tmp_path, [0]) / "00000.tar"
    data, whole = tar.read_bytes(), outcomes(tmp_path)
    for length in range(256, len(data.rstrip(b"\0")) + 512, 256):
        tar.write_bytes(data[:length])
        found = outcomes(tmp_path)
        assert f"cut short at byte {length:,}" in found.pop("00000.tar")
        assert all(each == whole[name] for name, each in found.items() if type(each) is bytes)
        for item in shardprep.Naflex().scan(str(tmp_path), Survey()):
            assert item.problem or len(item.payload["image_path"].get("sidecars", ())) == 2


@pytest.mark.parametrize(("filler", "reason"), [(b"x", "damaged header at"), (b"\0", "ends at")])
def test_a_damaged_header_is_not_taken_for_the_end(tmp_path, filler, reason):
    tar = write_tar(tmp_path / "a.tar", IMAGES)
    data = tar.read_bytes()
    at = data.index(b"c.jpg")
    tar.write_bytes(data[:at] + filler * 512 + data[at + 512 :])
    samples, rejected = prepared(tar, tmp_path / "out")
    assert list(samples) == ["a.jpg", "b.jpg"]
    assert f"{reason} byte {at:,}" in rejected["a.tar"]


def test_members_that_are_no_plain_files_are_rejected(tmp_path):
    link = tarfile.TarInfo()
    link.type, link.linkname = tarfile.SYMTYPE, "a.jpg"
    odd = [("link.jpg", link), ("../up.jpg", jpeg(0)), ("in.tar", b""), ("a.jpg", b"first")]
    tar = write_tar(tmp_path / "a.tar", [*odd, ("/a.jpg", IMAGES["a.jpg"])])
    samples, rejected = prepared(tar, tmp_path / "out")
    assert list(samples) == ["a.jpg"]
    expected = {"../up.jpg": "out of", "a.jpg": "same name", "in.tar": "outer", "link.jpg": "link"}
    assert rejected.keys() == expected.keys()
    assert all(expected[name] in reason for name, reason in rejected.items())


@pytest.mark.parametrize(
    ("field", "layout", "value", "reason"),
    [
        (8, "<H", 1, "encrypted"),
        (10, "<H", 9, "deflate64"),
        (16, "<I", 0, "CRC"),
        (20, "<I", 10**6, "overlaps"),
        (24, "<I", 4 * 10**9, "--max-member-size"),
        (38, "<I", 0o120777 << 16, "link"),
    ],
)
def test_a_bad_member_of_a_zip_is_rejected_alone(tmp_path, field, layout, value, reason):
    patch_directory(archive := write_zip(tmp_path / "a.zip", IMAGES), field, layout, value)
    found = outcomes(archive)
    assert reason in found["a.jpg"]
    assert found | {"a.jpg": IMAGES["a.jpg"]} == IMAGES


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_a_zip_that_understates_a_size_costs_no_memory(tmp_path, method):
    archive = write_zip(tmp_path / "a.zip", {"a.jpg": bytes(20_000_000)}, method)
    patch_directory(archive, 24, "<I", 1000)
    tracemalloc.start()
    found, (_, peak) = outcomes(archive), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "more than the 1,000 bytes" in found["a.jpg"]
    assert peak < 10_000_000


@pytest.mark.parametrize("write", [write_tar, write_zip])
def test_random_damage_never_ends_a_scan(tmp_path, write):
    archive = write(tmp_path / f"a.{write.__name__[-3:]}", IMAGES | {"d" * 120: jpeg(3)})
    data, generator = archive.read_bytes(), random.Random(0)
    for _ in range(400):
        damaged = bytearray(data)
        for _ in range(3):
            damaged[-generator.randrange(generator.choice([400, len(data)]))] ^= 0xFF
        archive.write_bytes(damaged)
        assert outcomes(tmp_path)


def test_the_size_limit_is_an_option(tmp_path):
    tar = write_tar(tmp_path / "a.tar", {"a.jpg": jpeg(0, (20, 20)), "b.jpg": jpeg(1, (300, 300))})
    prep("naflex", tar, "-o", tmp_path / "out", "--max-member-size", "2kB", "--workers", 1)
    assert "--max-member-size is 2,000" in (tmp_path / "out/rejected.jsonl").read_text()
    assert len(shardprep.open(tmp_path / "out")) == 1


def test_a_compressed_tar_is_refused_with_a_command_that_works(tmp_path):
    packed = gzip.compress(write_tar(tmp_path / "plain.tar", IMAGES).read_bytes())
    (source := tmp_path / "it's $HOME.tgz").write_bytes(packed)
    with pytest.raises(shardprep.SourceError, match="compressed tar") as caught:
        outcomes(source)
    subprocess.run(str(caught.value).partition("result of: ")[2], shell=True, check=True)
    assert outcomes(tmp_path / "it's $HOME.tar") == IMAGES
    assert "gzip -dc" in outcomes(tmp_path)[source.name]


def test_an_archive_that_changes_after_the_scan_fails_the_job(tmp_path):
    tar = str(write_tar(tmp_path / "a.tar", IMAGES))
    item = next(shardprep.Naflex().scan(tar, Survey()))
    write_tar(tmp_path / "a.tar", {"new": bytes(20_000), **IMAGES})
    with pytest.raises(JobError, match=r"a\.tar changed"):
        _reader(tar).open(item).read()
