import numpy as np
import pytest

from shardprep import DamagedDataError
from shardprep.format.columns import ColumnFile, narrowest, pack_columns
from shardprep.storage import LocalFolder

COLUMNS = {
    "pairs": np.arange(8, dtype=">u2").reshape(4, 2),
    "none": np.zeros((2, 0), np.int64),
    "scores": np.array([0.5, -1.25]),
}


def read_all(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    file = ColumnFile(LocalFolder(str(tmp_path)), "file")
    return file.header, {name: file[name].tolist() for name in file.names}


def test_columns_and_a_long_header_come_back(tmp_path):
    header = {"note": "é" * 5000}
    columns = {**COLUMNS, "long": np.arange(5000)}
    expected = {name: column.tolist() for name, column in columns.items()}
    assert read_all(tmp_path, pack_columns(header, columns)) == (header, expected)


def test_no_flipped_bit_or_cut_goes_unnoticed(tmp_path):
    packed = pack_columns({"shard": 3}, COLUMNS)
    for offset in range(len(packed)):
        flipped = bytearray(packed)
        flipped[offset] ^= 1 << offset % 8
        for damaged in (flipped, packed[:offset]):
            with pytest.raises(DamagedDataError):
                read_all(tmp_path, damaged)


@pytest.mark.parametrize(
    ("values", "dtype"),
    [([255], "uint8"), ([256], "uint16"), ([2**32], "uint64"), ([-1, 5], "int64"), ([0.1], "f8")],
)
def test_narrowing_keeps_every_value(values, dtype):
    assert narrowest(values).dtype == dtype
    assert narrowest(values).tolist() == values
