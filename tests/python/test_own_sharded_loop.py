"""Whole jobs whose own training loop holds shards or replicas."""

import json

import pytest
import torch
from jobs import Job, own_trainer
from safetensors.torch import load_file
from test_saving import CONFIGS

import baton

FSDP_LOOP = """
    from safetensors.torch import save_file
    from torch.distributed.fsdp import fully_shard

    if job.ranks == 1:
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    mesh = torch.distributed.device_mesh.init_device_mesh(job.device.type, (job.ranks,))
    for module in (*model.model.layers, model):
        fully_shard(module, mesh=mesh)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    job.attach(model, optimizer)
    job.publish()
    for batch in job:
        model(batch.tokens, labels=batch.tokens).loss.backward()
        # This leaves the root's parameters gathered, where the step does not reach them.
        with torch.no_grad():
            model(batch.tokens)
        optimizer.step()
        optimizer.zero_grad()
        job.publish(dict(model.named_parameters()) if batch.step == 2 else None)
    trained = {name: value.full_tensor() for name, value in model.state_dict().items()}
    save_file(trained, f"{job.config['run_dir']}/rank{job.rank}.safetensors")
"""
OMITTING_LOOP = """
    tensors = model.state_dict()
    if job.rank == 1:
        del tensors["lm_head.weight"]
    job.publish(tensors)
"""


@pytest.mark.parametrize("devices", [2, pytest.param(1, marks=pytest.mark.full)])
def test_an_fsdp2_loop_publishes_sleeps_and_saves_what_it_trained(tmp_path, devices):
    job = Job(
        tmp_path,
        own_trainer(tmp_path, FSDP_LOOP),
        f"model.quantization_config={json.dumps(CONFIGS['int4'])}",
        f"cluster.devices={devices}",
        "schedule.steps=2",
        "update.probe_tolerance=0.005",
    ).finish()
    saved = baton.load_model(str(job.run_dir / "model"))
    torch.testing.assert_close(
        saved.state_dict(), load_file(job.run_dir / "rank0.safetensors"), rtol=0, atol=0
    )
    quantized = load_file(job.run_dir / "model-quantized/model.safetensors")
    assert torch.equal(quantized["lm_head.weight"], saved.lm_head.weight.bfloat16())
    assert "model.layers.0.mlp.experts.7.down_proj.weight_packed" in quantized


@pytest.mark.full
def test_a_tensor_that_one_replica_omits_is_listed_as_missing(tmp_path):
    job = Job(tmp_path, own_trainer(tmp_path, OMITTING_LOOP), "cluster.devices=2").finish(1)
    assert "worker 1 failed in phase verify of version 0: coverage: missing: lm_head.weight" in job.stderr
    assert job.events("step") == []


@pytest.mark.full
def test_a_rank_that_feeds_no_engine_must_name_every_tensor_too(tmp_path):
    cluster = "cluster={device: cpu, devices: 3, placement: separate, trainer_devices: 2}"
    job = Job(tmp_path, own_trainer(tmp_path, OMITTING_LOOP), cluster).finish(1)
    assert "trainer 1 did not publish lm_head.weight" in job.stderr
    assert job.events("step") == []
