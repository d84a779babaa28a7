import random

import pytest
import torch
from safetensors import safe_open
from test_kernels_support import DEVICES, assert_same_bits, vectors, vectors_path

from baton.kernels import quantize_fp8, quantize_int

pytestmark = pytest.mark.parametrize("device", DEVICES)
DTYPES = [torch.bfloat16, torch.float16, torch.float32]


def assert_same_tensors(actual, expected, label=""):
    assert actual.keys() == expected.keys(), label
    for name in expected:
        assert_same_bits(actual[name], expected[name], f"{label} {name}")


def under(tensors, case):
    return {
        key.removeprefix(f"{case}."): value for key, value in tensors.items() if key.startswith(f"{case}.")
    }


def awkward_weight(rows, columns, dtype, seed):
    """Each row has a size of its own, down to the subnormals. Some are zero or on one side of zero."""
    generator = torch.Generator().manual_seed(seed)
    low, high = (-27, 11) if dtype == torch.float16 else (-150, 120)
    sizes = 2.0 ** torch.randint(low, high, (rows, 1), generator=generator).double()
    weight = torch.randn(rows, columns, generator=generator).double() * sizes
    weight[1::7] = weight[1::7].abs()
    weight[2::7] = -weight[2::7].abs()
    weight[3::11] = 0
    return weight.to(dtype)


def compress_with_library(weight, bits, group_size, symmetric):
    # A GPU bundle does not carry this package.
    compressors = pytest.importorskip("compressed_tensors.compressors")
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
    from compressed_tensors.quantization.utils import calculate_qparams

    strategy = "group" if group_size else "channel"
    args = QuantizationArgs(num_bits=bits, symmetric=symmetric, strategy=strategy, group_size=group_size)
    groups = weight.unflatten(1, (-1, group_size or weight.shape[1]))
    scale, zero_point = calculate_qparams(groups.amin(2), groups.amax(2), args)
    state = {"weight": weight, "weight_scale": scale, "weight_zero_point": zero_point}
    scheme = QuantizationScheme(targets=["Linear"], weights=args)
    return compressors.PackedQuantizationCompressor.compress(state, scheme)


def test_int_matches_the_recorded_library_output(device):
    tensors = vectors("pack_library")
    with safe_open(vectors_path("pack_library"), "pt") as file:
        cases = file.metadata()
    assert cases
    for case, text in cases.items():
        settings = dict(pair.split("=") for pair in text.split())
        expected = under(tensors, case)
        del expected["dequantized"]
        group_size = None if settings["group"] == "channel" else int(settings["group"])
        weight = expected.pop("weight").to(device)
        actual = quantize_int(weight, int(settings["bits"]), group_size, settings["symmetric"] == "true")
        assert_same_tensors(actual, expected, case)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("symmetric", [True, False])
def test_int_matches_the_installed_library_on_random_shapes(device, dtype, bits, symmetric):
    for seed in range(25):
        draw = random.Random(seed)
        group_size = draw.choice([None, 2, 12, 32, 128])
        columns = group_size * draw.randint(1, 9) if group_size else draw.randint(1, 700)
        weight = awkward_weight(draw.randint(1, 150), columns, dtype, seed)
        expected = compress_with_library(weight, bits, group_size, symmetric)
        assert_same_tensors(quantize_int(weight.to(device), bits, group_size, symmetric), expected, seed)


@pytest.mark.parametrize(
    ("case", "block", "ue8m0"),
    [
        ("block_div", 128, False),
        ("block_div", [128, 128], False),
        ("block_ue8m0", (128, 128), True),
        ("tensor", None, False),
    ],
)
def test_fp8_matches_the_recorded_output(device, case, block, ue8m0):
    tensors = vectors("fp8")
    assert_same_tensors(quantize_fp8(tensors["weight"].to(device), block, ue8m0), under(tensors, case))


@pytest.mark.parametrize("dtype", DTYPES)
def test_fp8_codes_match_the_torch_cast(device, dtype):
    weight = awkward_weight(300, 256, dtype, 0)
    weight[:, 0] = weight[:, 128] = weight.abs().amax(1).clamp(min=2**-14)
    blocks = weight.float().unflatten(1, (2, 128))
    scales = blocks.abs().amax(2) / 448
    codes = (blocks / scales[..., None]).clamp(-448, 448).flatten(1).to(torch.float8_e4m3fn)
    assert_same_tensors(
        quantize_fp8(weight.to(device), (1, 128)), {"weight": codes, "weight_scale_inv": scales}
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("block", [128, None])
def test_an_all_zero_weight_gets_a_usable_scale(device, dtype, block):
    result = quantize_fp8(torch.zeros(4, 4, dtype=dtype, device=device), block)
    assert not result.pop("weight").view(torch.uint8).any()
    assert result.popitem()[1].item() == pytest.approx(1e-12 / 448, rel=0.01, abs=0)


def test_a_transposed_parameter_gives_what_its_copy_gives(device):
    view = awkward_weight(64, 48, torch.bfloat16, 0).to(device).requires_grad_().T
    dense = view.detach().contiguous()
    assert_same_tensors(quantize_int(view, 4, 32, False), quantize_int(dense, 4, 32, False))
    assert_same_tensors(quantize_fp8(view, 16), quantize_fp8(dense, 16))


@pytest.mark.parametrize(("value", "word"), [(float("nan"), "a NaN"), (-float("inf"), "an infinity")])
def test_a_bad_value_is_reported_with_its_place(device, value, word):
    weight = torch.ones(8, 64, device=device)
    weight[5, 40] = value
    with pytest.raises(ValueError, match=f"{word} at row 5, column 40"):
        quantize_int(weight, 4, 32, True)
    with pytest.raises(ValueError, match=f"{word} at row 5, column 40"):
        quantize_fp8(weight, None)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: quantize_int(w, 3, 32, True), "bits must be 4 or 8, not 3"),
        (lambda w: quantize_int(w, 4, 48, True), "48 does not divide the weight's 64 columns"),
        (lambda w: quantize_int(w, 4, -1, True), "None for one scale per row.*not -1"),
        (lambda w: quantize_int(w[0], 4, 32, True), r"\[rows, columns\], not \[64\]"),
        (lambda w: quantize_int(w.double(), 4, 32, True), "not float64"),
        (lambda w: quantize_int(w.to("meta"), 4, 32, True), "cpu or cuda:N, not 'meta'"),
        (lambda w: quantize_fp8(w, None, ue8m0=True), "ue8m0 scales need a block size"),
        (lambda w: quantize_fp8(w, (128, 0)), "positive integer.*not 0"),
        (lambda w: quantize_fp8(w, (1, 2, 3)), r"block must be \(rows, columns\)"),
    ],
)
def test_bad_arguments_name_the_cause(device, call, message):
    with pytest.raises(ValueError, match=message):
        call(torch.ones(8, 64, device=device))
