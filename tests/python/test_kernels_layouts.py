import numpy as np
import pytest
import torch
from test_kernels_support import DEVICES, assert_same_bits, vectors

from baton.kernels import to_canonical, to_runtime

pytestmark = pytest.mark.parametrize("device", DEVICES)


def random_bits(*shape, dtype=torch.bfloat16):
    size = (*shape[:-1], shape[-1] * dtype.itemsize)
    return torch.from_numpy(np.random.default_rng(0).integers(0, 256, size, dtype=np.uint8)).view(dtype)


@pytest.mark.parametrize("role", ["w13", "w2"])
def test_the_blocked_layout_matches_flashinfer_both_ways(device, role):
    canonical, blocked = vectors("block_in")[role], vectors("block_out")[role]
    assert_same_bits(to_runtime(canonical.to(device), "blocked", role), blocked)
    assert_same_bits(to_canonical(blocked.to(device), "blocked", role), canonical)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("shape", [(3, 70, 129), (2, 128, 128), (1, 1, 1), (2, 512, 256)])
def test_transposed_matches_torch(device, dtype, shape):
    canonical = random_bits(*shape, dtype=dtype)
    runtime = to_runtime(canonical.to(device), "transposed", "w2")
    assert runtime.is_contiguous()
    assert_same_bits(runtime, canonical.transpose(1, 2))
    assert_same_bits(to_canonical(runtime, "transposed", "w2"), canonical)


@pytest.mark.parametrize("layout", ["canonical", "transposed", "blocked"])
def test_views_and_parameters_give_a_fresh_copy(device, layout):
    view = random_bits(4, 70, 128).to(device)[::2, 3:67].transpose(1, 2).requires_grad_()
    dense = view.detach().contiguous()
    runtime = to_runtime(dense, layout, "w13")
    assert runtime.data_ptr() != dense.data_ptr()
    assert_same_bits(to_runtime(view, layout, "w13"), runtime)
    assert_same_bits(to_canonical(torch.stack([runtime, runtime], -1)[..., 0], layout, "w13"), dense)


def test_a_rank_may_have_no_experts(device):
    empty = torch.empty(0, 256, 128, dtype=torch.bfloat16, device=device)
    assert to_runtime(empty, "blocked", "w13").shape == (0, 2, 256, 64)


@pytest.mark.parametrize(
    ("function", "shape", "dtype", "layout", "role", "message"),
    [
        (to_runtime, (1, 128, 96), torch.bfloat16, "blocked", "w13", r"multiples of 64.*\[128, 96\]"),
        (to_runtime, (1, 64, 64), torch.bfloat16, "blocked", "w13", r"multiples of 64.*\[64, 64\]"),
        (to_runtime, (1, 64, 64), torch.float32, "blocked", "w2", "2-byte elements, not float32"),
        (to_runtime, (1, 64, 64), torch.complex64, "canonical", "w2", "not 'complex64'"),
        (
            to_runtime,
            (64, 64),
            torch.bfloat16,
            "blocked",
            "w2",
            r"\[experts, rows, columns\], not \[64, 64\]",
        ),
        (to_runtime, (1, 64, 64), torch.bfloat16, "block", "w2", "transposed or blocked, not 'block'"),
        (to_runtime, (1, 64, 64), torch.bfloat16, "blocked", "w1", "w13 or w2, not 'w1'"),
        (to_canonical, (1, 64, 64), torch.bfloat16, "blocked", "w2", "a blocked tensor has shape"),
        (to_canonical, (1, 2, 64, 32), torch.bfloat16, "blocked", "w2", "is 64, not 32"),
    ],
)
def test_bad_input_names_the_cause(device, function, shape, dtype, layout, role, message):
    with pytest.raises(ValueError, match=message):
        function(torch.zeros(shape, dtype=dtype, device=device), layout, role)
