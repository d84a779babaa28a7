"""Whole jobs with engines of several ranks, and trainers that hold shards."""

import shutil

import pytest
from jobs import ROOT, Job, own_trainer
from tiny_models import save_tiny_model
from transformers import AutoModelForCausalLM

full = pytest.mark.full
STEPS = 3


def tiny_model(folder, family, **config):
    """With the quickstart's tokenizer."""
    save_tiny_model(folder, family, **config)
    for name in "tokenizer.json", "tokenizer_config.json":
        shutil.copy(ROOT / "configs/quickstart/model" / name, folder)
    return folder


@pytest.mark.parametrize(
    ("device", "family", "cluster", "sizes"),
    [
        ("cpu", "deepseek_v3", "devices: 2", "ep: 2, mlp_tp: 2"),
        pytest.param("cpu", "deepseek_v3", "devices: 2", "tp: 2", marks=full),
        pytest.param(
            "cpu", "qwen3_moe", "devices: 6, placement: separate, trainer_devices: 2", "tp: 4", marks=full
        ),
        pytest.param("cpu", "qwen3_moe", "devices: 4", "ep: 2, o_proj_tp: 2", marks=full, id="two_engines"),
        pytest.param(
            "cuda", "deepseek_v3", "devices: 2, devices_per_gpu: 2", "ep: 2, mlp_tp: 2", marks=pytest.mark.gpu
        ),
    ],
)
def test_a_sharded_engine_gives_the_logits_of_the_unsharded_model_after_every_update(
    tmp_path, device, family, cluster, sizes
):
    # In FP32 the probe's tolerance can be tight enough to tell one version from the next.
    job = Job(
        tmp_path,
        f"model={{path: {tiny_model(tmp_path / 'model', family)}, dtype: float32}}",
        f"cluster={{device: {device}, offload: always, {cluster}}}",
        f"engine={{parallel: {{{sizes}}}}}",
        "trainer={sharding: fsdp2, learning_rate: 1e-3}",
        "update.probe_tolerance=1e-4",
        f"schedule.steps={STEPS}",
    ).finish()
    assert max(job.metric("logprob/mean_abs_diff")) < 1e-5
    assert job.events("alarm") == []
    assert len({row["digest"] for row in job.events("update") if row["worker"] == 1}) == STEPS + 1
    before, after = (
        AutoModelForCausalLM.from_pretrained(folder / "model").state_dict()
        for folder in (tmp_path, job.run_dir)
    )
    assert 1e-3 < (after["lm_head.weight"] - before["lm_head.weight"]).abs().max() < 1e-2


@full
def test_fp8_blocks_that_straddle_fsdp2_shards_give_the_bytes_of_whole_tensors(tmp_path):
    trainer = """
        from torch.distributed.fsdp import fully_shard
        if job.ranks > 1:
            fully_shard(model)
            assert model.model.layers[0].self_attn.q_proj.weight.to_local().shape == (64, 128)
        job.attach(model)
        job.publish()
        for batch in job:
            with torch.no_grad():
                for parameter in model.parameters():
                    parameter *= 1.5
            job.publish()
        """

    def digests(devices):
        (folder := tmp_path / str(devices)).mkdir()
        overrides = (
            f"cluster.devices={devices}",
            "trainer={}",
            own_trainer(folder, trainer),
            "schedule.steps=2",
        )
        job = Job(folder, *overrides, file=ROOT / "configs/quickstart-fp8.yaml").finish()
        return {(row["version"], row["digest"]) for row in job.events("update")}

    whole = digests(1)
    assert len({digest for _, digest in whole}) == 3
    assert digests(2) == whole


@full
def test_replicas_that_differ_are_never_mixed_into_one_engine(tmp_path):
    trainer = own_trainer(
        tmp_path,
        """
        model.model.layers[0].self_attn.q_proj.weight.data[0, 0] += job.rank / 64
        job.attach(model)
        job.publish()
        """,
    )
    job = Job(tmp_path, trainer, "cluster.devices=2", "engine.parallel={tp: 2}").finish(1)
    assert "published different weights" in job.stderr.splitlines()[-1]
    assert "copy" not in job.phases(0, 0) + job.phases(0, 1)


@full
def test_four_ranks_with_two_experts_all_commit(tmp_path):
    model = tiny_model(tmp_path / "model", "qwen3_moe", num_experts=2)
    job = Job(
        tmp_path, f"model.path={model}", "cluster.devices=4", "engine.parallel={ep: 4}", "schedule.steps=1"
    ).finish()
    assert [job.phases(1, worker)[-1] for worker in range(4)] == ["continue_generation"] * 4
    holds = {row["worker"]: row["experts_read_bytes"] > 0 for row in job.events("update")}
    assert holds == {0: True, 1: True, 2: False, 3: False}
