import numpy as np
import pytest

from shardprep import kernels
from shardprep.codecs.text.ragged import gather_ragged


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32, np.int64])
@pytest.mark.parametrize("step", [1, 2])
def test_pieces_come_end_to_end(dtype, step, either_kernels):
    rng = np.random.default_rng(0)
    values = np.arange(40 * step).astype(dtype)[::step]
    starts = rng.integers(0, 41, 200).astype(np.uint32)
    lengths = rng.integers(0, 41 - starts)
    gathered = gather_ragged(values, starts, lengths)
    assert gathered.dtype == dtype
    pieces = [values[start : start + n] for start, n in zip(starts, lengths, strict=True)]
    assert np.array_equal(gathered, np.concatenate(pieces))


def test_no_pieces_give_an_empty_array(either_kernels):
    assert gather_ragged(np.zeros(0, np.uint16), [], []).shape == (0,)


@pytest.mark.parametrize(("start", "length"), [(-1, 1), (0, -1), (3, 2), (5, 0), (2**63 - 1, 1)])
def test_a_piece_outside_the_values_is_refused(start, length, either_kernels):
    with pytest.raises(ValueError, match="outside"):
        gather_ragged(np.arange(4), [0, start], [2, length])


@pytest.mark.parametrize(
    "wrong",
    [{"slots": 1}, {"bounds": 2}, {"keys": 3}, {"known": 9}, {"end": 6}, {"numbers": 1}],
    ids=str,
)
def test_the_word_table_refuses_buffers_that_are_too_small(wrong):
    if kernels.native is None:
        pytest.skip("the C kernels were not compiled")

    def number(slots=4, bounds=3, keys=4, known=0, end=5, numbers=2):
        table = np.zeros(slots, np.uint64), np.zeros(bounds, np.int64), bytearray(keys), known
        outputs = np.zeros(numbers, np.int64), np.zeros(1, np.int64)
        return kernels.native.number_keys(*table, b"ab cd", np.array([end]), True, *outputs)

    assert number() == 2
    with pytest.raises(ValueError, match="sizes"):
        number(**wrong)
