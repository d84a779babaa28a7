import os

import pytest
import torch
from task_rig import Rig, TaskProcess
from watched_run import run_watched


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        (pytest.fail if os.environ.get("BATON_REQUIRE_GPU") else pytest.skip)("no CUDA device")
    if item.get_closest_marker("engines") and "BATON_VLLM_PYTHON" not in os.environ:
        pytest.skip("scripts/test-engines runs it")
    if item.get_closest_marker("cluster") and "BATON_IN_NAMESPACES" not in os.environ:
        pytest.skip("scripts/test-cluster runs it")


@pytest.fixture(scope="session")
def task_process():
    """One serves every test, since each start costs seconds."""
    process = TaskProcess()
    yield process
    process.close()


@pytest.fixture
def task(task_process, tmp_path):
    return Rig(task_process, tmp_path)


@pytest.fixture(scope="session")
def watched_run(tmp_path_factory):
    return run_watched(tmp_path_factory.mktemp("watched"))
