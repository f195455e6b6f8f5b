import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from shardprep.fields.audio import Series, SeriesOptions, dense_turns, narrowed, turns_in

numbers = arrays.floating_dtypes() | arrays.integer_dtypes() | arrays.boolean_dtypes()


@given(arrays.arrays(numbers, arrays.array_shapes(min_side=0)))
def test_narrowing_keeps_every_value_and_whether_it_is_whole(array):
    wide = np.float64 if array.dtype.kind == "f" else np.int64
    field = Series("x", "x", SeriesOptions(np.dtype(np.float64)))
    restored = field.load({"x": narrowed(array)})["x"]
    np.testing.assert_array_equal(restored, array.astype(wide), strict=True)


@pytest.mark.parametrize(
    ("array", "dtype"),
    [
        ([-1.0, 0.5, 32767 / 32768], "int16"),
        ([0.0] * 100 + [1.0], "float32"),
        ([2.0**-23], "float32"),
        ([0.1], "float64"),
        ([3, 255], "uint8"),
        ([-1, 3], "int32"),
    ],
)
def test_the_stored_type_is_the_narrowest_exact_one(array, dtype):
    assert narrowed(np.array(array)).dtype == dtype


@given(arrays.arrays(bool, st.tuples(st.integers(0, 20), st.integers(0, 3))))
def test_turns_give_their_dense_array_back(active):
    packed = turns_in(active.astype(np.float32))
    np.testing.assert_array_equal(dense_turns(packed, bool), active, strict=True)
