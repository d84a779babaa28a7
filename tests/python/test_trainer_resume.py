"""A resumed loop goes on bit for bit as an unbroken one. The coordinator is a stand-in."""

import copy
import functools
import random
from collections import Counter, OrderedDict, deque

import numpy as np
import pytest
import torch
from stand_in import StandIn
from test_grpo import ADAMW, learner, rollout
from test_saving import with_tokenizer
from tiny_models import save_tiny_model
from torch.optim import lr_scheduler

from baton import _messages as wire
from baton import load_model
from baton._resume import contents

STEPS = 4
SMALL = {"hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 1}


def save_small_model(tmp_path_factory):
    return with_tokenizer(save_tiny_model(tmp_path_factory.mktemp("model"), "llama", **SMALL))


path = pytest.fixture(save_small_model, scope="module", name="path")


class Box:
    def __init__(self, **state):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def start(job):
    for seed in torch.manual_seed, np.random.seed, random.seed:
        seed(job.rank)
    return load_model(job.model_path)


def loss_of(model):
    """Draws from all three generators."""
    tokens = torch.randint(16, (2, 6))
    return model(tokens, labels=tokens).loss * (random.gauss(1, 0.1) + np.random.normal(0, 0.1))


def descend(model, optimizer):
    optimizer.zero_grad()
    loss_of(model).backward()
    optimizer.step()


def plain_loop(job, make_optimizer=torch.optim.AdamW):
    model = start(job)
    optimizer = make_optimizer(model.parameters())
    job.attach(model, optimizer)
    job.publish()
    for _ in job:
        descend(model, optimizer)
        job.publish()
    return optimizer.state_dict()["state"]


def assert_resumes(folder, path, loop, at=2, **options):
    unbroken = StandIn(folder / "unbroken", path, STEPS, **options).run(loop)
    assert isinstance(unbroken.saved[at], wire.CheckpointSaved), unbroken.saved[at]
    assert unbroken.weights[STEPS] != unbroken.weights[2] != unbroken.weights[0]
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
    resumed = StandIn(folder / "resumed", path, STEPS, unbroken.checkpoint(at), **options).run(loop)
    assert resumed.weights == {version: unbroken.weights[version] for version in range(at, STEPS + 1)}
    # An index has the digests of all that was saved, such as the optimizer's state and the random state.
    for version in range(at + 1, STEPS + 1):
        ours, theirs = (run.checkpoint(version) / f"rank-{run.rank}.index" for run in (resumed, unbroken))
        assert ours.read_text() == theirs.read_text()
    return unbroken, resumed


@pytest.mark.parametrize(
    "make_optimizer",
    [
        functools.partial(torch.optim.AdamW, fused=True),
        functools.partial(torch.optim.Adam, lr=torch.tensor(1e-3), amsgrad=True),
        functools.partial(torch.optim.SGD, lr=0.1, momentum=0.9),
        torch.optim.Adafactor,
        torch.optim.Adagrad,
        torch.optim.NAdam,
    ],
)
def test_each_optimizer_resumes(tmp_path, path, make_optimizer, caplog):
    assert_resumes(tmp_path, path, functools.partial(plain_loop, make_optimizer=make_optimizer))
    assert "checkpoints" not in caplog.text


def scheduler_after_attach(job):
    model = start(job)
    optimizer = torch.optim.AdamW(model.parameters())
    job.attach(model, optimizer)
    scheduler = lr_scheduler.MultiStepLR(optimizer, [1, 3])
    job.attach(model, optimizer, state={"scheduler": scheduler})
    job.publish()
    for _ in job:
        descend(model, optimizer)
        job.publish()
        scheduler.step()


def all_but_the_model_after_the_first_publish(job):
    model = start(job)
    job.attach(model)
    job.publish()
    torch.manual_seed(5)
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=9)
    job.attach(model, optimizer, state={"scheduler": scheduler})
    for _ in job:
        descend(model, optimizer)
        scheduler.step()
        job.publish()


def work_before_the_first_publish(job):
    model = start(job)
    optimizer = torch.optim.AdamW(model.parameters())
    job.attach(model, optimizer)
    descend(model, optimizer)
    anchor = model.lm_head.weight.detach().clone()
    job.publish(model.named_parameters())
    for _ in job:
        (loss_of(model) + (model.lm_head.weight - anchor).square().sum()).backward()
        optimizer.step()
        job.publish(model.named_parameters())


def converted_copies_and_a_schedule_by_hand(job):
    model = start(job)
    optimizer = torch.optim.AdamW(model.parameters())
    job.attach(model, optimizer)
    descend(model, optimizer)
    anchor = model.lm_head.weight.detach().clone()
    group, peak = optimizer.param_groups[0], optimizer.param_groups[0]["lr"]
    job.publish({name: value.bfloat16() for name, value in model.state_dict().items()})
    for batch in job:
        group["lr"] = peak / batch.step
        model.lm_head.weight.detach().lerp_(anchor, 0.5)
        descend(model, optimizer)
        job.publish({name: value.bfloat16() for name, value in model.state_dict().items()})


def an_adapter_that_begins_at_zero_and_is_merged(job):
    model, adapter = start(job), torch.nn.Linear(64, 1, bias=False)
    torch.nn.init.zeros_(adapter.weight)
    job.attach(model, state={"adapter": adapter})

    def merged():
        return model.state_dict() | {"model.norm.weight": model.model.norm.weight + adapter.weight[0]}

    job.publish(merged())
    for batch in job:
        adapter.weight.detach().add_(torch.randn(64) * (batch.step - 1))
        job.publish(merged())


def gradients_added_up_over_steps(job):
    model = start(job)
    optimizer = torch.optim.AdamW(model.parameters())
    job.attach(model, optimizer)
    job.publish()
    for batch in job:
        loss_of(model).backward()
        if batch.step % 2:
            optimizer.step()
            optimizer.zero_grad()
        job.publish()


def master_weights_and_a_moving_reference(job):
    model = start(job).bfloat16()
    reference = copy.deepcopy(model).requires_grad_(False)
    masters = [parameter.detach().float() for parameter in model.parameters()]
    optimizer = torch.optim.AdamW(masters)
    job.attach(model, optimizer, reference)
    job.publish()
    for _ in job:
        gradients = torch.autograd.grad(loss_of(model) * loss_of(reference), list(model.parameters()))
        for master, gradient in zip(masters, gradients, strict=True):
            master.grad = gradient.float()
        optimizer.step()
        for master, ours, theirs in zip(masters, model.parameters(), reference.parameters(), strict=True):
            theirs.lerp_(ours.detach().copy_(master), 0.5)
        job.publish()


def no_module_at_all(job):
    own = Box(weights={name: value.clone() for name, value in start(job).state_dict().items()})
    # Until the first step, the two are the same memory.
    own.state["previous"] = own.state["weights"]
    job.attach(state={"own": own})
    job.publish(own.state["weights"])
    for _ in job:
        weights, previous = own.state["weights"], own.state["previous"]
        moved = {name: 2 * each - previous[name] + torch.randn_like(each) for name, each in weights.items()}
        own.state = {"weights": moved, "previous": weights}
        job.publish(moved)


@pytest.mark.parametrize(
    "loop",
    [
        scheduler_after_attach,
        all_but_the_model_after_the_first_publish,
        work_before_the_first_publish,
        converted_copies_and_a_schedule_by_hand,
        an_adapter_that_begins_at_zero_and_is_merged,
        gradients_added_up_over_steps,
        master_weights_and_a_moving_reference,
        no_module_at_all,
    ],
)
def test_each_shape_of_loop_resumes(tmp_path, path, loop, caplog):
    assert_resumes(tmp_path, path, loop)
    assert "checkpoints" not in caplog.text


def grpo_loop(job, **settings):
    trainer = learner(job.model_path, **ADAMW, kl_coefficient=0.1, micro_batch_size=4, **settings)
    start(job)
    job.attach(trainer.model, trainer.optimizer, reference=trainer.reference)
    job.publish()
    for batch in job:
        job.publish(metrics=trainer.train(batch))


def test_the_built_in_trainer_resumes_against_its_first_reference(tmp_path, path):
    unbroken, resumed = assert_resumes(
        tmp_path, path, grpo_loop, groups=rollout(load_model(path)), probe=True
    )
    assert resumed.publishes[3] == unbroken.publishes[3]
    assert resumed.publishes[3].metrics["kl"] > 0


def test_a_resume_at_the_last_step_only_saves_and_leaves_the_loop_its_state(tmp_path, path):
    unbroken, resumed = assert_resumes(tmp_path, path, plain_loop, at=STEPS)
    ours, theirs = (run.folder / "model/model.safetensors" for run in (resumed, unbroken))
    assert ours.read_bytes() == theirs.read_bytes()
    torch.testing.assert_close(resumed.result, unbroken.result, rtol=0, atol=0)


def state_kept_by_hooks(job):
    model, warmth = start(job), {"steps": 0}
    optimizer = torch.optim.SGD(model.parameters())
    optimizer.register_state_dict_post_hook(lambda _, state: state | {"warmth": dict(warmth)})
    optimizer.register_load_state_dict_pre_hook(lambda _, state: warmth.update(state["warmth"]))
    job.attach(model, optimizer)
    job.publish()
    for _ in job:
        warmth["steps"] += 1
        optimizer.param_groups[0]["lr"] = warmth["steps"] / 100
        descend(model, optimizer)
        job.publish()


def test_an_optimizers_hooks_take_part_in_its_checkpoint(tmp_path, path):
    assert_resumes(tmp_path, path, state_kept_by_hooks)


def test_state_that_cannot_be_saved_turns_checkpoints_off_whenever_it_appears(tmp_path, path, caplog):
    def loop(job):
        model = start(job)
        optimizer = torch.optim.SGD(model.parameters())
        job.attach(model, optimizer)
        job.publish()
        for batch in job:
            if batch.step == 2:
                optimizer.state[next(model.parameters())]["projector"] = object()
            job.publish()

    run = StandIn(tmp_path, path, 3).run(loop)
    assert [each.saves_checkpoints for each in run.publishes.values()] == [True, True, False, False]
    assert "this run saves no checkpoints" in caplog.text


def test_a_reference_alone_makes_no_checkpoint(tmp_path, path):
    def loop(job):
        model = start(job)
        job.attach(reference=start(job))
        job.publish(model.state_dict())
        for _ in job:
            job.publish(model.state_dict())

    assert not StandIn(tmp_path, path, 1).run(loop).publishes[1].saves_checkpoints


class Wrapper(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {})
        self.inner = [torch.optim.AdamW(parameters)]


@pytest.mark.parametrize("make", [Wrapper, lambda parameters: torch.optim.AdamW(parameters[1:])])
def test_an_optimizer_that_is_not_attached_is_warned_of(tmp_path, path, caplog, make):
    def loop(job):
        model = start(job)
        job.attach(model, make(list(model.parameters())))
        job.publish()
        for _ in job:
            job.publish()

    StandIn(tmp_path, path, 1).run(loop)
    assert "an optimizer is not attached" in caplog.text


def test_the_resumed_version_gets_no_second_row_of_metrics(tmp_path, path):
    def loop(job):
        model = start(job)
        job.attach(model, torch.optim.AdamW(model.parameters()))
        job.publish(metrics={"loss": 1})

    first = StandIn(tmp_path, path, 1).run(plain_loop)
    assert StandIn(tmp_path, path, 1, first.checkpoint(1)).run(loop).publishes[1].metrics == {}


def test_plain_data_comes_back_with_its_types_and_layouts(tmp_path, path, monkeypatch):
    monkeypatch.setattr(contents, "_CHUNK_BYTES", 100)
    values = torch.arange(720.0).view(2, 9, 40)
    shared = torch.tensor(1.5, dtype=torch.bfloat16)
    state = {
        "scalars": [None, True, 2**100, 0.1, float("inf"), "é", b"\x00\xff", torch.bfloat16, np.float32(0.1)],
        "containers": [
            (1, ["tensor", 2]),
            {3},
            Counter({(4, 5): 6}),
            OrderedDict(a=1),
            deque([7], 2),
            values.shape,
        ],
        "arrays": [
            np.arange(6).reshape(2, 3).T,
            np.empty((0, 2)),
            np.random.default_rng(1).bit_generator.state,
        ],
        "tensors": [
            values,
            values.permute(2, 0, 1),
            values[1, 1:2, 7],
            values[:0],
            values > 7,
            shared,
            shared,
        ],
        "sparse": torch.eye(2).to_sparse(),
    }

    def loop(job, box):
        job.attach(start(job), state={"box": box})
        job.publish()
        for _ in job:
            job.publish()
        return box.state

    first = StandIn(tmp_path, path, 1).run(functools.partial(loop, box=Box(**state)))
    restored = StandIn(tmp_path, path, 1, first.checkpoint(1)).run(functools.partial(loop, box=Box())).result
    assert repr(restored) == repr(state)
    assert restored["tensors"][1].stride() == (1, 360, 40)
    assert restored["tensors"][-1] is restored["tensors"][-2]
