"""Checkpoints of shards and of replicas. Each case runs on four ranks, against a stand-in coordinator."""

import functools

import pytest
import torch
import torch.distributed as dist
from stand_in import StandIn
from test_grpo import rollout
from test_saving import with_tokenizer
from test_sharded_trainer import UNEVEN
from test_trainer_recovery import serve_again
from test_trainer_resume import STEPS, assert_resumes, descend, grpo_loop, loss_of, start
from tiny_models import save_tiny_model
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from trainer_ranks import RANKS, run_cases

from baton import load_model

SMALL = {"hidden_size": 64, "intermediate_size": 32, "moe_intermediate_size": 32}


def sharded_loop(job, shape, choose=lambda model: None):
    model = start(job)
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=("replicas", "shards")[-len(shape) :])
    for module in (*model.model.layers, model):
        fully_shard(module, mesh=mesh)
    job.attach(model, optimizer := torch.optim.AdamW(model.parameters()))
    job.publish(choose(model))
    for _ in job:
        descend(model, optimizer)
        # This leaves the root's parameters gathered.
        with torch.no_grad():
            loss_of(model)
        job.publish(choose(model))


def replica_loop(job, make_optimizer):
    model = start(job)
    job.attach(model, optimizer := make_optimizer(list(model.parameters())))
    job.publish()
    for _ in job:
        loss_of(model).backward()
        for parameter in model.parameters():
            dist.all_reduce(parameter.grad)
        optimizer.step()
        optimizer.zero_grad()
        job.publish()


def assert_stored_once(run, path, copies):
    """`copies` counts the weights, and each kind of state that is as large."""
    weights = sum(parameter.nbytes for parameter in load_model(path).parameters())
    files = list(run.checkpoint(2).iterdir())
    stored = sum(file.stat().st_size for file in files if file.suffix == ".bin")
    assert 0.9 * copies * weights < stored < 1.1 * copies * weights
    listed = torch.tensor(len(run.saved[2].files))
    dist.all_reduce(listed)
    assert listed == len(files)


def on_ranks_uneven_shards_resume(folder):
    path, loop = str(folder / "moe"), functools.partial(sharded_loop, shape=(RANKS,))
    assert_stored_once(assert_resumes(folder / "shards", path, loop)[0], path, copies=4)


def on_ranks_replicated_shards_resume_at_the_last_step(folder):
    path, loop = str(folder / "moe"), functools.partial(sharded_loop, shape=(2, 2))
    unbroken, resumed = assert_resumes(folder / "hybrid", path, loop, at=STEPS)
    assert_stored_once(unbroken, path, copies=4)
    ours, theirs = (run.folder / "model/model.safetensors" for run in (resumed, unbroken))
    assert ours.read_bytes() == theirs.read_bytes()


def on_ranks_the_built_in_trainer_resumes_under_fsdp2(folder):
    path = str(folder / "moe")
    groups = rollout(load_model(path))[dist.get_rank() :][:1]
    assert_resumes(folder / "grpo", path, functools.partial(grpo_loop, sharding="fsdp2"), groups=groups)


def on_ranks_replicas_are_stored_once(folder):
    path, loop = str(folder / "moe"), functools.partial(replica_loop, make_optimizer=torch.optim.AdamW)
    assert_stored_once(assert_resumes(folder / "replicas", path, loop)[0], path, copies=3)


def on_ranks_each_gets_its_own_optimizer_state_back(folder):
    from torch.distributed.optim import ZeroRedundancyOptimizer

    zero = functools.partial(ZeroRedundancyOptimizer, optimizer_class=torch.optim.AdamW)
    path, loop = str(folder / "moe"), functools.partial(replica_loop, make_optimizer=zero)
    assert_stored_once(assert_resumes(folder / "zero", path, loop)[0], path, copies=3)


def on_ranks_one_alone_serves_its_shards_again(folder):
    for choose in (lambda model: None), (lambda model: model.state_dict()):
        run = StandIn(folder / "again", str(folder / "moe"), 1, probe=True)
        run.in_next_batch = functools.partial(serve_again, run) if run.rank == 3 else lambda: None
        run.run(functools.partial(sharded_loop, shape=(RANKS,), choose=choose))


CASES = [name for name in list(globals()) if name.startswith("on_ranks_")]


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    with_tokenizer(save_tiny_model(folder / "moe", "deepseek_v3", **UNEVEN, **SMALL))
    return run_cases(__name__, CASES, folder)


@pytest.mark.parametrize("case", CASES)
def test(failures, case):
    if failures[case]:
        pytest.fail(failures[case], pytrace=False)
