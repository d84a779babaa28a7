"""From a scheme's arrays back to a matrix."""

import random

import pytest
import torch
from quantized_checkpoints import compress_fp8, compress_int, fp8_config
from test_kernels_support import DEVICES, assert_same_bits

from baton._messages import Fp8Scheme, IntScheme
from baton._quantization.quantize import dequantize, quantize

pytestmark = pytest.mark.parametrize("device", DEVICES)
SCHEMES = [
    IntScheme(4, 32, True),
    IntScheme(4, None, False),
    IntScheme(8, 16, False),
    Fp8Scheme((16, 32), False),
    Fp8Scheme(None, False),
]


def random_weight(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def on(device, arrays):
    return {key: array.to(device) for key, array in arrays.items()}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_ints_decompress_as_in_the_library(device, dtype):
    for seed in range(40):
        draw = random.Random(seed)
        scheme = IntScheme(draw.choice([4, 8]), draw.choice([None, 2, 12, 32]), draw.choice([True, False]))
        rows, columns = draw.randint(1, 40), (scheme.group_size or 7) * draw.randint(1, 9)
        fields = {
            "num_bits": scheme.bits,
            "group_size": scheme.group_size or -1,
            "symmetric": scheme.symmetric,
        }
        arrays, expected = compress_int(random_weight(seed, rows, columns).to(dtype), fields)
        assert_same_bits(dequantize(on(device, arrays), scheme, rows, columns, dtype), expected, seed)


@pytest.mark.parametrize("block", [(16, 32), (128, 128), (7, 5), (2**30, 2**30), None])
@pytest.mark.parametrize("shape", [(32, 64), (50, 70)])
def test_fp8_blocks_are_scaled_also_at_the_edges(device, block, shape):
    arrays, expected = compress_fp8(random_weight(0, *shape), fp8_config(block))
    actual = dequantize(on(device, arrays), Fp8Scheme(block, False), *shape, torch.bfloat16)
    assert_same_bits(actual, expected.bfloat16())


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_stack_of_transposed_views_gives_what_each_matrix_gives(device, scheme):
    each = [quantize(weight, scheme) for weight in random_weight(0, 3, 20, 64).bfloat16().to(device)]
    stacked = {key: torch.stack([arrays[key] for arrays in each]).mT.contiguous().mT for key in each[0]}
    before = {key: array.clone() for key, array in stacked.items()}
    actual = dequantize(stacked, scheme, 20, 64, torch.bfloat16)
    assert actual.is_contiguous()
    assert_same_bits(actual, torch.stack([dequantize(one, scheme, 20, 64, torch.bfloat16) for one in each]))
    for key, array in stacked.items():
        assert_same_bits(array.contiguous(), before[key].contiguous(), key)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_no_matrices_or_no_rows_give_an_empty_result(device, scheme):
    arrays = quantize(random_weight(0, 20, 64).to(device), scheme)
    no_matrices = {key: array[None][:0] for key, array in arrays.items()}
    no_rows = {key: array[:0] if array.dim() == 2 else array for key, array in arrays.items()}
    assert dequantize(no_matrices, scheme, 20, 64, torch.float32).shape == (0, 20, 64)
    assert dequantize(no_rows, scheme, 0, 64, torch.float32).shape == (0, 64)
