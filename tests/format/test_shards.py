import io
import json
import tarfile

import numpy as np
import pytest

from shardprep.format.members import member_header
from shardprep.format.shard_index import ShardIndex
from shardprep.format.shard_writer import ShardWriter
from shardprep.interface import Record, Rejection
from shardprep.storage import LocalFolder

ARRAYS = [
    np.arange(12, dtype=np.int16).reshape(3, 4).T,
    np.array([1.5, -2], ">f4"),
    np.zeros((0, 80), np.float32),
    np.array(True),
    np.ones(384, np.uint8),  # With its header, exactly one tar block.
]


@pytest.fixture
def shard(tmp_path):
    """Blocks of one to five samples, whose arrays differ in type and rank."""
    tar = io.BytesIO()
    writer = ShardWriter(tar, 7, blocks=True)
    for count, array in enumerate(ARRAYS, 1):
        ids = [f"{count}.{slot}" for slot in range(count)]
        writer.add(Record(ids, {"values": array}, {"note": "é"}, {"length": [count] * count}))
    writer.add(Rejection("a.jpg", "it is empty"))
    folder = LocalFolder(str(tmp_path))
    folder.write("index/shard-000007.idx", writer.finish("job"))
    return tar.getvalue(), ShardIndex(folder, 7)


def test_the_tar_is_plain_and_says_nothing_of_who_wrote_it_or_when(shard):
    with tarfile.open(fileobj=io.BytesIO(shard[0])) as tar:
        assert tar.getnames()[:2] == ["000007_000000.values.npy", "000007_000000.json"]
        assert {(m.mtime, m.uid, m.gid, m.uname, m.mode) for m in tar} == {(0, 0, 0, "", 0o644)}
        files = [tar.extractfile(member).read() for member in tar]
    assert json.loads(files[3]) == {"ids": ["2.0", "2.1"], "note": "é"}
    for data, array in zip(files[::2], ARRAYS, strict=True):
        assert np.load(io.BytesIO(data)).tolist() == array.tolist()


def test_the_index_finds_every_array_by_offset(shard):
    tar, index = shard
    for record, array in enumerate(ARRAYS):
        offset, size, _, _, dtype, shape = index.place("values", record)
        found = np.frombuffer(tar[offset : offset + size], dtype).reshape(shape)
        assert (found.shape, found.dtype.name) == (array.shape, array.dtype.name)
        assert found.tolist() == array.tolist()


def test_the_index_knows_the_samples_inside_blocks(shard):
    tar, index = shard
    assert index.totals[:4] == (15, 5, 1, len(tar))
    assert (index.record_of(8), index.id_of(8), index.column("length")[8]) == ((3, 2), "4.2", 4)
    assert index.rejections() == [Rejection("a.jpg", "it is empty")]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (Record(["b"], {"other": np.zeros(1)}), "has the names"),
        (Record(["b", "c"], {"values": np.zeros(1)}), "one id"),
        (Record(["b"], {"values": np.array([None])}), "only numbers"),
        (Record(["b"], {"values": np.zeros(1)}, columns={"length": [1, 2]}), "one row for each"),
    ],
)
def test_a_record_that_would_mislead_readers_is_refused(record, message):
    writer = ShardWriter(io.BytesIO(), 0, blocks=False)
    writer.add(Record(["a"], {"values": np.zeros(1)}))
    with pytest.raises(ValueError, match=message):
        writer.add(record)


@pytest.mark.parametrize(("name", "size"), [("a", 0), ("0_1.json", 513), ("z" * 100, 8**11 - 1)])
def test_a_header_is_the_one_that_tarfile_writes(name, size):
    member = tarfile.TarInfo(name)
    member.size = size
    assert member_header(name, size) == member.tobuf(tarfile.USTAR_FORMAT)
