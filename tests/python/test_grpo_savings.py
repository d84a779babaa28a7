"""Work that the built-in trainer leaves out, which must change neither the gradient nor a metric."""

import numpy as np
import pytest
import torch
from test_grpo import ADAMW, MODEL, assert_close, batch_of, learner, logprobs_alone, train, weights
from tiny_models import FAMILIES, save_tiny_model

from baton import _messages as wire
from baton._grpo import forward, packing
from baton._grpo import learner as learner_module
from baton._grpo.forward import response_logits
from baton._loading import load_model

RESPONSES = [3], [3, 4, 5], [3, 4, 6, 7], [8, 4, 5], [3, 4, 5]


def groups_for(model, rewards=([0, 1, 2, 3, 4], [1] * 5, [5, 0, 0, 1, 2])):
    """Long prompts, and responses that part at different places. The last of each has a tool's token."""
    groups = []
    for row, scores in enumerate(rewards):
        prompt = np.random.default_rng(row).integers(16, size=12 + row, dtype=np.int32)
        samples = []
        for response in RESPONSES:
            logprobs = logprobs_alone(model, prompt.tolist(), response).detach().numpy()
            tokens = np.array(response, np.int32)
            samples.append(wire.Sample(0, row, 0, prompt, tokens, logprobs, np.zeros_like(tokens), "stop"))
        samples[-1].versions[1] = wire.NOT_SAMPLED
        groups.append(wire.Group(samples, list(scores)))
    return groups


def packed(model, batch):
    return packing.pack(model.config, batch.tokens, batch.response_mask, batch.groups)


@pytest.mark.parametrize("family", sorted(packing.FAMILIES))
def test_a_packed_group_gives_each_samples_own_logits(tmp_path, monkeypatch, family):
    monkeypatch.setitem(FAMILIES, family, FAMILIES.get(family, FAMILIES["llama"]))
    window = {"sliding_window": 64} if family == "mistral" else {}
    model = load_model(save_tiny_model(tmp_path, family, initializer_range=0.1, **window))
    batch = batch_of(groups_for(model))
    # The longest prompt, and the five different beginnings of its responses.
    assert packed(model, batch).inputs["input_ids"].shape == (3, 14 + 5)
    plain = response_logits(model, batch.tokens, batch.response_mask)
    assert_close(response_logits(model, batch.tokens, batch.response_mask, batch.groups), plain, 1e-5)


def test_a_checkpoint_that_asks_for_the_router_loss_is_packed_without_it(tmp_path):
    model = load_model(save_tiny_model(tmp_path, "qwen3_moe", output_router_logits=True))
    batch = batch_of(groups_for(model))
    plain = response_logits(model, batch.tokens, batch.response_mask)
    assert_close(response_logits(model, batch.tokens, batch.response_mask, batch.groups), plain, 1e-5)
    assert model.config.output_router_logits


@pytest.mark.parametrize("family", ["mistral", "mamba", "bloom"])
def test_a_model_that_needs_its_own_mask_is_not_packed(tmp_path, family):
    model = load_model(save_tiny_model(tmp_path, family))
    assert packed(model, batch_of(groups_for(model))) is None


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"micro_batch_size": 7, "accumulation": 1, "learning_rate": 0.01},
        {"activation_checkpointing": True},
    ],
)
def test_the_step_is_the_same_with_all_the_work_done(monkeypatch, settings, device):
    groups = groups_for(load_model(MODEL))
    change, metrics = train(groups, device=device, **settings)
    monkeypatch.setattr(forward, "pack", lambda *_: None)
    monkeypatch.setattr(learner_module, "set_apart_without_advantage", lambda part: [part])
    full_change, full_metrics = train(groups, device=device, **settings)
    assert_close(change, full_change, 1e-3)
    assert metrics == pytest.approx(full_metrics, abs=1e-4)


def test_samples_with_no_advantage_get_no_backward_pass_and_momentum_still_moves_the_weights():
    trainer = learner(**ADAMW)
    passes = []
    trainer.model.model.register_forward_hook(
        lambda _, __, out: passes.append((len(out.last_hidden_state), out.last_hidden_state.requires_grad))
    )
    trainer.train(batch_of(groups_for(load_model(MODEL))))
    # The sample whose reward is its group's mean goes with the flat group.
    assert passes == [(2, True), (2, False)]
    before = weights(trainer.model)
    metrics = trainer.train(batch_of(groups_for(load_model(MODEL), [[1] * 5])))
    assert passes[2:] == [(1, False)]
    assert metrics["grad_norm"] == 0
    assert not torch.equal(weights(trainer.model), before)
