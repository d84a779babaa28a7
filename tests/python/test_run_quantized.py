"""Whole jobs whose engine is quantized."""

from statistics import mean

import pytest
import torch
from jobs import HALT, ROOT, Job
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

full = pytest.mark.full
INT4, FP8 = (ROOT / f"configs/quickstart-{name}.yaml" for name in ("int4", "fp8"))
LIFECYCLES = {INT4: ["restore", "copy", "finalize"], FP8: ["restore:skipped", "copy", "finalize:skipped"]}


def assert_lifecycle(job, file):
    for step in job.metric("step"):
        update = ["pause", "flush", *LIFECYCLES[file]]
        assert job.phases(step) == ["sleep", "wake", *update, "wake", "verify", "continue_generation"]


@pytest.fixture(scope="module")
def int4_run(tmp_path_factory):
    return Job(tmp_path_factory.mktemp("int4"), "schedule.steps=2", file=INT4).finish()


@full
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("file", [INT4, FP8], ids=["int4", "fp8"])
def test_the_quickstart_learns_with_no_false_alarm(tmp_path, file, device):
    job = Job(tmp_path, file=file, device=device).finish()
    rewards = job.metric("reward/mean")
    assert mean(rewards[:3]) < 0.2
    assert mean(rewards[-10:]) >= 0.6
    assert job.events("alarm") == []
    assert_lifecycle(job, file)


def test_int4_is_restored_copied_and_finalized_and_its_checkpoint_loads_in_transformers(int4_run):
    assert_lifecycle(int4_run, INT4)
    master, served = (
        AutoModelForCausalLM.from_pretrained(int4_run.run_dir / name, dtype=torch.bfloat16)
        for name in ("model", "model-quantized")
    )
    tokens = torch.arange(14)[None]
    assert 0 < (served(tokens).logits - master(tokens).logits).abs().mean() < 0.1


def test_with_ep_4_a_rank_takes_a_quarter_of_the_expert_payload_and_all_of_the_scales(tmp_path, int4_run):
    checkpoint = int4_run.run_dir / "model-quantized"
    stored = {
        name: tensor.nbytes
        for file in checkpoint.glob("*.safetensors")
        for name, tensor in load_file(file).items()
        if ".experts." in name
    }
    payload = sum(size for name, size in stored.items() if name.endswith(".weight_packed"))
    job = Job(
        tmp_path,
        f"model={{path: {checkpoint}}}",
        "cluster={device: cpu, devices: 5, placement: separate, trainer_devices: 1}",
        "engine={parallel: {ep: 4}}",
        "schedule.steps=1",
    ).finish()
    updates = job.events("update")
    assert sorted(row["worker"] for row in updates) == [0, 0, 1, 1, 2, 2, 3, 3]
    for row in updates:
        assert row["expert_payload_bytes"] == payload / 4
        assert row["expert_scale_bytes"] == sum(stored.values()) - payload
        # The trainer holds 32 bits for each 4 of the payload.
        assert row["experts_read_bytes"] == 8 * payload / 4


@full
def test_a_job_takes_its_master_weights_from_the_train_path(tmp_path, int4_run):
    served, master = (int4_run.run_dir / name for name in ("model-quantized", "model"))
    job = Job(
        tmp_path, f"model={{path: {served}, train_path: {master}}}", "schedule.steps=1", file=INT4
    ).finish()
    assert job.events("update")[0]["digest"] == int4_run.events("update")[-1]["digest"]


@full
@pytest.mark.parametrize(("check", "other"), [("digest", "probe"), ("probe", "digest")])
def test_each_check_alone_catches_packed_weights_that_missed_finalize(tmp_path, check, other):
    missed = "faults=[{at: finalize, version: 0, action: drop}]"
    job = Job(tmp_path, missed, HALT, f"update.{other}=false", file=INT4).finish(1)
    assert f"failed in phase verify of version 0: {check}:" in job.stderr.splitlines()[-1]


@full
def test_a_failed_restore_halts_the_job_before_the_copy(tmp_path):
    job = Job(tmp_path, "faults=[{at: restore, version: 1, action: fail}]", HALT, file=INT4).finish(1)
    assert job.phases(1)[-1] == "restore:failed"
    assert job.events("step") == []
