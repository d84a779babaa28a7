"""What the tests of baton.kernels share."""

import os
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

_NO_GPU = not torch.cuda.is_available() and os.environ.get("BATON_REQUIRE_GPU") != "1"
DEVICES = ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.skipif(_NO_GPU, reason="no GPU")])]


def vectors_path(name):
    if "BATON_TEST_DATA" not in os.environ:
        pytest.skip("BATON_TEST_DATA is not set")
    return Path(os.environ["BATON_TEST_DATA"]) / "vectors" / f"{name}.safetensors"


def vectors(name):
    return load_file(vectors_path(name))


def assert_same_bits(actual, expected, label=""):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), label
    first, second = (tensor.cpu().contiguous().flatten().view(torch.uint8) for tensor in (actual, expected))
    assert torch.equal(first, second), f"{label}: {(first != second).sum()} bytes differ"
