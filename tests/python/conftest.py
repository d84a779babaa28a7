import os

import pytest
import torch


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        (pytest.fail if os.environ.get("BATON_REQUIRE_GPU") else pytest.skip)("no CUDA device")
    if item.get_closest_marker("engines") and "BATON_VLLM_PYTHON" not in os.environ:
        pytest.skip("scripts/test-engines runs it")
