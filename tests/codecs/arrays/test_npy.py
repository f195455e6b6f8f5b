import io
from contextlib import suppress

import numpy as np
import pytest

from shardprep.codecs.arrays.npy import decode_npy
from shardprep.errors import BadInputError
from tests.codecs.audio.sounds import damaged, on_file, saved

MATRIX = np.arange(6).reshape(2, 3)


def npy(array, save=np.save):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


@pytest.mark.parametrize(
    "array",
    [
        *(MATRIX.astype(dtype) for dtype in ("?", "u1", ">i4", "f2", "f8")),
        np.asfortranarray(MATRIX),
        np.zeros((0, 4)),
        np.float32(3),
    ],
)
def test_numbers_come_back_contiguous_and_native(tmp_path, array):
    got = on_file(decode_npy, saved(tmp_path, npy(array)))
    assert np.array_equal(got, np.atleast_1d(array))
    assert got.dtype == array.dtype.newbyteorder("=")
    assert got.flags.c_contiguous


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (npy(np.array([{}])), "Python objects"),
        (npy(np.array(["a"])), "strings"),
        (npy(np.array([1j])), "complex"),
        (npy(MATRIX, np.savez), "npz"),
        (npy(MATRIX)[:-8], "declares 48 bytes, but it holds 40"),
        (npy(MATRIX).replace(b"3), }" + b" " * 12, b"3000000000000), }"), "cut short"),
        (b"\x80\x04N.", "not an npy array"),
        (b"", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_anything_else_is_rejected(tmp_path, data, reason):
    with pytest.raises(BadInputError, match=reason):
        on_file(decode_npy, saved(tmp_path, data))


@pytest.mark.filterwarnings("error")
def test_damage_raises_nothing_but_rejections(tmp_path):
    for data in damaged(npy(MATRIX), 150):
        with suppress(BadInputError):
            assert on_file(decode_npy, saved(tmp_path, data)).nbytes <= len(data)
