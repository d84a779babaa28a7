import re
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from baton import _native

KEY = 0x1234_5678_9ABC_DEF0
KERNELS = _native.Kernels("cpu", 2)


def documented_digest():
    page = (Path(__file__).parents[2] / "docs/kernels.md").read_text()
    names = {}
    exec(re.search(r"```python\n(import numpy.*?)```", page, re.DOTALL)[1], names)
    return names["digest"]


def digest(array, key=KEY, position=0):
    array = np.ascontiguousarray(array)
    table = np.array([[array.ctypes.data, 0, array.nbytes, key, position]], dtype=np.uint64)
    return int(KERNELS.copy(table, True)[0])


def random_words(*shape, dtype=np.uint16):
    return np.random.default_rng(0).integers(1, np.iinfo(dtype).max, shape, dtype=dtype)


@pytest.mark.parametrize("size", [0, 1, 4097, 1_300_001])
@pytest.mark.parametrize("position", [0, 3, 4095, 2**40 + 6])
def test_the_documented_formula_gives_the_digest(size, position):
    data = random_words(size, dtype=np.uint8)
    assert digest(data, KEY, position) == documented_digest()(data, KEY, position)


def test_pieces_cut_at_any_byte_add_up_and_are_copied():
    data = random_words(50_000, dtype=np.uint8)
    copy = np.zeros_like(data)
    cuts = [0, *sorted(np.random.default_rng(1).integers(0, data.size, 200).tolist()), data.size]
    rows = [
        [data.ctypes.data + begin, copy.ctypes.data + begin, end - begin, KEY, begin]
        for begin, end in pairwise(cuts)
    ]
    assert KERNELS.copy(np.array(rows, dtype=np.uint64), True).sum() == digest(data)
    assert np.array_equal(copy, data)


def test_a_copy_without_digest_returns_none():
    data = random_words(100, dtype=np.uint8)
    copy = np.zeros_like(data)
    table = np.array([[data.ctypes.data, copy.ctypes.data, data.size, KEY, 0]], dtype=np.uint64)
    assert KERNELS.copy(table, False).shape == (0,)
    assert np.array_equal(copy, data)
    assert KERNELS.copy(table[:0], True).shape == (0,)


def test_every_flipped_bit_gives_a_digest_of_its_own():
    data = random_words(4200, dtype=np.uint8)
    seen = {digest(data)}
    for index in range(data.size):
        for bit in (0x01, 0x80):
            data[index] ^= bit
            seen.add(digest(data))
            data[index] ^= bit
    assert len(seen) == 2 * data.size + 1


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32, np.uint64])
def test_sign_flips_do_not_cancel(dtype):
    data = random_words(8192, dtype=dtype)
    sign = dtype(np.iinfo(dtype).max // 2 + 1)
    seen = {digest(data), digest(data ^ sign)}
    for other in range(1, data.size):
        data[[0, other]] ^= sign
        seen.add(digest(data))
        data[[0, other]] ^= sign
    assert len(seen) == data.size + 1


@pytest.mark.parametrize("width", [1, 2, 64, 2048, 4096])
def test_swapped_shifted_and_reversed_rows_change_it(width):
    rows = random_words(40, width)
    seen = {digest(rows), digest(rows[::-1]), digest(np.roll(rows, 1, 0)), digest(rows, position=2 * width)}
    for a in range(len(rows)):
        for b in range(a):
            swapped = rows.copy()
            swapped[[a, b]] = rows[[b, a]]
            seen.add(digest(swapped))
    assert len(seen) == 4 + 40 * 39 // 2


def test_swapped_tensors_change_the_sum():
    first, second = random_words(2, 100)
    assert (digest(first, 1) + digest(second, 2) - digest(second, 1) - digest(first, 2)) % 2**64 != 0


@pytest.mark.parametrize("device", ["gpu", "cuda", "cuda:x", "cuda:-1", "cuda:0x"])
def test_an_unknown_device_is_refused(device):
    with pytest.raises(ValueError, match=f"cpu or cuda:N, not '{device}'"):
        _native.Kernels(device, 1)
