"""The built-in trainer's arithmetic, its settings, and its agreement across ranks."""

import dataclasses
import math
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from msgspec.structs import replace
from safetensors.torch import load_file, save_file
from tiny_models import save_tiny_model

import baton
from baton import _messages as wire
from baton._batch import Batch
from baton._grpo import ranks
from baton._grpo.forward import response_logits
from baton._grpo.learner import Learner
from baton._grpo.objective import clipped_loss, group_advantages, kl_estimate
from baton._grpo.shares import cut_share
from baton._loading import load_model

ROOT = Path(__file__).parents[2]
MODEL = str(ROOT / "configs" / "quickstart" / "model")
TEMPERATURE = 0.6
# With these, a step subtracts exactly the gradient.
PLAIN = {
    "optimizer": "sgd",
    "learning_rate": 1.0,
    "weight_decay": 0.0,
    "max_grad_norm": 0.0,
    "clip_range": 0.2,
    "micro_batch_size": None,
    "accumulation": None,
    "activation_checkpointing": False,
    "kl_coefficient": 0.0,
    "reference_model": None,
}
ADAMW = {"optimizer": "adamw", "learning_rate": 1e-3, "beta1": 0.8, "beta2": 0.9, "epsilon": 1e-4}
RANK_CASES = {
    "one_step": {"micro_batch_size": 2},
    "many_steps": ADAMW | {"micro_batch_size": 2, "accumulation": 1},
}


def learner(model=MODEL, device="cpu", dtype="float32", **settings):
    job = {"seed": 0, "model": {"dtype": dtype}, "trainer": PLAIN | settings}
    return Learner(job, model, torch.device(device))


def logprobs_alone(model, prompt, response):
    logits = model(torch.tensor([[*prompt, *response]])).logits[0, len(prompt) - 1 : -1]
    return (logits / TEMPERATURE).log_softmax(-1)[range(len(response)), list(response)]


def rollout(model):
    """Three groups of three, of mixed lengths, with the model's own log-probabilities."""
    random = np.random.default_rng(0)
    groups = []
    for row in range(3):
        prompt = random.integers(16, size=2 + row, dtype=np.int32)
        samples = []
        for length in (1, 4, 2 + row):
            response = random.integers(16, size=length, dtype=np.int32)
            logprobs = logprobs_alone(model, prompt.tolist(), response.tolist()).detach().numpy()
            samples.append(
                wire.Sample(0, row, 0, prompt, response, logprobs, np.zeros_like(response), "stop")
            )
        groups.append(wire.Group(samples, random.random(3).tolist()))
    return groups


def batch_of(groups, device="cpu"):
    return Batch._from_message(wire.Batch(1, groups, TEMPERATURE, "scaled_logits"), device)


def weights(model):
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach().cpu()


def train(groups, model=MODEL, device="cpu", **settings):
    """What one step subtracts from the weights, and its metrics."""
    trainer = learner(model, device, **settings)
    before = weights(trainer.model)
    metrics = trainer.train(batch_of(groups, device))
    return before - weights(trainer.model), metrics


def assert_close(actual, expected, tolerance=1e-4):
    assert (actual - expected).norm() < tolerance * expected.norm()


@pytest.fixture(scope="module")
def groups():
    return rollout(load_model(MODEL))


@pytest.fixture(scope="module")
def gradient(groups):
    """The policy gradient, one unpadded sample at a time."""
    model = load_model(MODEL)
    tokens = sum(len(sample.response) for group in groups for sample in group.samples)
    for group in groups:
        for sample, reward in zip(group.samples, group.rewards, strict=True):
            advantage = (reward - np.mean(group.rewards)) / (np.std(group.rewards) + 1e-6)
            logprobs = logprobs_alone(model, sample.prompt.tolist(), sample.response.tolist())
            (-advantage * logprobs.sum() / tokens).backward()
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


def test_batch_aligns_every_tensor_with_its_token():
    def sample(row, prompt, response):
        prompt, response = np.array(prompt, np.int32), np.array(response, np.int32)
        return wire.Sample(0, row, 0, prompt, response, -response.astype(np.float32), response + 1, "stop")

    batch = batch_of([wire.Group([sample(7, [1, 2], [3, 4])], [0.5]), wire.Group([sample(7, [5], [6])], [1])])
    assert batch.tokens.tolist() == [[1, 2, 3, 4], [5, 6, 0, 0]]
    assert batch.attention_mask.tolist() == [[1, 1, 1, 1], [1, 1, 0, 0]]
    assert batch.response_mask.tolist() == [[0, 0, 1, 1], [0, 1, 0, 0]]
    assert batch.logprobs.tolist() == [[0, 0, -3, -4], [0, -6, 0, 0]]
    assert batch.versions.tolist() == [[-1, -1, 4, 5], [-1, 7, -1, -1]]
    assert (batch.rewards.tolist(), batch.groups.tolist(), batch.rows.tolist()) == ([0.5, 1], [0, 1], [7, 7])
    assert len(batch_of([])) == 0


def test_a_tools_tokens_are_read_and_not_trained_on_in_groups_of_any_size(groups):
    first, second, _ = groups[2].samples
    with_tool = replace(second, versions=np.array([0, -1, -1, 0], np.int32))
    uneven = [wire.Group([first, with_tool], [0, 1]), wire.Group(groups[0].samples[:1], [5])]
    batch = batch_of(uneven)
    assert batch.attention_mask[1].all()
    assert batch.response_mask[1].tolist() == [0, 0, 0, 0, 1, 0, 0, 1]

    model = load_model(MODEL)
    worse, better = (logprobs_alone(model, s.prompt.tolist(), s.response.tolist()) for s in (first, second))
    ((worse.sum() - better[[0, 3]].sum()) / 4).backward()
    step, metrics = train(uneven)
    assert_close(step, torch.cat([parameter.grad.flatten() for parameter in model.parameters()]))
    assert metrics["off_policy/share"] == 0


def test_a_batch_with_no_sampled_token_moves_no_weight(groups):
    only_tools = [replace(each, versions=np.full_like(each.versions, -1)) for each in groups[2].samples]
    step, metrics = train([wire.Group(only_tools, groups[2].rewards)])
    assert not step.any()
    assert metrics == {"grad_norm": 0}


def test_advantages_are_standardized_within_each_group():
    rewards = torch.tensor([0, 4, *[0.1] * 7, 9])
    advantages = group_advantages(rewards, torch.tensor([0, 0, *[1] * 7, 2])).tolist()
    assert advantages[:2] == pytest.approx([-1, 1])
    assert advantages[2:] == [0] * 8


def test_clipping_only_stops_moves_that_already_went_far_enough():
    ratios, advantages = torch.tensor([2, 2, 0.5, 0.5]), torch.tensor([1.0, -1, 1, -1])
    loss, clipped = clipped_loss(ratios.log(), torch.zeros(4), advantages, 0.2)
    assert loss.tolist() == pytest.approx([-1.2, 2, -0.5, 0.8])
    assert clipped.tolist() == [True, False, False, True]


def test_kl_estimate_averages_to_the_kl_from_policy_to_reference():
    policy, reference = torch.tensor([0.9, 0.1]), torch.tensor([0.5, 0.5])
    mean = policy @ kl_estimate(policy.log(), reference.log())
    assert float(mean) == pytest.approx(0.9 * math.log(1.8) + 0.1 * math.log(0.2), rel=1e-5)


@pytest.mark.parametrize("size", [None, 1, 4])
def test_the_gradient_is_the_policy_gradient_at_any_micro_batch_size(groups, gradient, size):
    step, metrics = train(groups, micro_batch_size=size)
    assert_close(step, gradient)
    assert metrics["grad_norm"] == pytest.approx(float(gradient.norm()), rel=1e-3)
    assert metrics["logprob/mean_abs_diff"] < 1e-5
    assert 2.5 < metrics["entropy"] < math.log(16)
    assert "kl" not in metrics


def test_micro_batches_bound_the_samples_and_logits_of_a_forward_pass(groups, monkeypatch):
    # Packed, a row would be a group and not a sample.
    monkeypatch.setattr("baton._grpo.forward.pack", lambda *_: None)
    trainer = learner(micro_batch_size=4)
    seen = []
    trainer.model.register_forward_hook(
        lambda _, __, inputs, output: seen.append((len(inputs["input_ids"]), output.logits.shape[1])),
        with_kwargs=True,
    )
    trainer.train(batch_of(groups))
    assert seen == [(4, 8), (4, 12), (1, 4)]


def test_with_no_size_given_a_large_vocabulary_or_long_samples_are_cut_to_fit():
    def sizes(length, vocabulary):
        mask = torch.ones(128, length, dtype=torch.bool)
        zeros = torch.zeros(128, length, dtype=torch.long)
        batch = baton.Batch(
            1, 1.0, "", zeros, mask, mask, zeros, zeros, torch.rand(128), zeros[:, 0], zeros[:, 0]
        )
        (parts,) = cut_share(batch, None, None, vocabulary)
        return [len(part.tokens) for part in parts]

    assert sizes(8, 16) == [128]
    assert sizes(256, 16) == [16] * 8
    assert sizes(256, 1 << 17) == [4] * 32
    assert sizes(8192, 1 << 17) == [1] * 128


def test_accumulation_steps_the_optimizer_on_each_run_of_micro_batches(groups):
    step, metrics = train(groups, micro_batch_size=3, accumulation=2, learning_rate=0.1)
    by_hand = learner(learning_rate=0.1)
    before = weights(by_hand.model)
    by_hand.train(batch_of(groups[:2]))
    assert by_hand.train(batch_of(groups[2:]))["logprob/mean_abs_diff"] > 0.01
    assert_close(step, before - weights(by_hand.model))
    assert metrics["logprob/mean_abs_diff"] < 1e-5


@pytest.mark.parametrize("settings", [{}, {"micro_batch_size": 2, "accumulation": 1}])
def test_a_disagreeing_engine_is_measured_on_every_token(groups, settings):
    batch = batch_of(groups)
    metrics = learner(**settings).train(dataclasses.replace(batch, logprobs=batch.logprobs - 0.25))
    assert metrics["logprob/mean_abs_diff"] == pytest.approx(0.25, abs=1e-5)


def test_clip_range_decides_which_tokens_are_clipped(groups):
    batch = batch_of(groups)
    batch = dataclasses.replace(batch, logprobs=batch.logprobs - math.log(1.3))
    assert learner(clip_range=0.29).train(batch)["clip_fraction"] > 0
    assert learner(clip_range=0.31).train(batch)["clip_fraction"] == 0


@pytest.mark.parametrize(("likelier", "weight"), [(0.25, 0.25), (50, 1)])
def test_stale_bad_tokens_count_less_once_unlikely_and_good_ones_in_full(groups, likelier, weight):
    pair, trainer, model = groups[2].samples[:2], learner(), load_model(MODEL)
    worse, better = (logprobs_alone(model, s.prompt.tolist(), s.response.tolist()) for s in pair)
    tokens = len(worse) + len(better)
    ((weight * worse.sum() - better.sum()) / tokens).backward()

    batch = batch_of([wire.Group(pair, [0, 1])])
    metrics = trainer.train(dataclasses.replace(batch, step=5, logprobs=batch.logprobs - math.log(likelier)))
    expected = torch.cat([parameter.grad.flatten() for parameter in model.parameters()])
    assert_close(weights(model) - weights(trainer.model), expected)
    assert metrics["clip_fraction"] == 0
    assert metrics["off_policy/weight"] == pytest.approx(
        (weight * len(worse) + len(better)) / tokens, abs=1e-4
    )
    assert "logprob/mean_abs_diff" not in metrics


def test_later_optimizer_steps_clip_stale_tokens_around_the_weights_that_the_step_began_with(groups):
    def step(number):
        trainer = learner(micro_batch_size=3, accumulation=1, learning_rate=0.1)
        metrics = trainer.train(dataclasses.replace(batch_of(groups), step=number))
        return weights(load_model(MODEL)) - weights(trainer.model), metrics["clip_fraction"]

    (fresh, fresh_clipped), (stale, stale_clipped) = step(1), step(5)
    assert stale_clipped == fresh_clipped > 0
    assert_close(stale, fresh, 1e-3)


@pytest.mark.parametrize("settings", [{}, {"micro_batch_size": 2, "accumulation": 1}])
def test_the_gap_to_older_weights_is_reported_apart_from_the_engines(groups, settings):
    batch = batch_of(groups)
    stale = (batch.groups == 0)[:, None].expand_as(batch.tokens)
    logprobs = batch.logprobs - torch.where(stale, 0.5, 0.01)
    mixed = dataclasses.replace(batch, step=3, logprobs=logprobs, versions=torch.where(stale, 1, 2))
    metrics = learner(**settings).train(mixed)
    assert metrics["logprob/mean_abs_diff"] == pytest.approx(0.01, abs=1e-5)
    assert metrics["off_policy/mean_abs_diff"] == pytest.approx(0.5, abs=1e-5)
    assert metrics["off_policy/share"] == 7 / 24


def test_learning_rate_weight_decay_and_norm_limit_shape_the_step(groups, gradient):
    step, _ = train(groups, learning_rate=0.5, weight_decay=0.1, max_grad_norm=float(gradient.norm()) / 4)
    assert_close(step, 0.5 * (gradient / 4 + 0.1 * weights(load_model(MODEL))), 1e-3)


def test_adamw_follows_its_betas_epsilon_and_decay(groups, gradient):
    trainer = learner(**ADAMW, weight_decay=0.5)
    trainer.train(batch_of(groups))
    before = weights(trainer.model)
    trainer.train(batch_of([wire.Group(group.samples, [1, 1, 1]) for group in groups]))
    # The second gradient is zero, so the moments are the first one's, decayed once and corrected.
    mean, square = gradient * 0.8 / 1.8, gradient.square() * 0.9 / 1.9
    assert_close(before - weights(trainer.model), 1e-3 * (mean / (square.sqrt() + 1e-4) + 0.5 * before), 1e-3)


def test_kl_is_measured_from_the_starting_weights(groups):
    trainer = learner(kl_coefficient=0.1, learning_rate=0.1)
    assert trainer.train(batch_of(groups))["kl"] < 1e-9
    assert trainer.train(batch_of(groups))["kl"] > 1e-3
    assert torch.equal(weights(trainer.reference), weights(load_model(MODEL)))


def test_kl_pulls_towards_the_reference_model(groups, tmp_path):
    trainer = learner(
        kl_coefficient=0.5, learning_rate=0.01, reference_model=save_tiny_model(tmp_path, "llama")
    )
    no_signal = batch_of([wire.Group(group.samples, [1, 1, 1]) for group in groups])
    first, second = trainer.train(no_signal), trainer.train(no_signal)
    assert first["loss"] == pytest.approx(0.5 * first["kl"])
    assert second["kl"] < first["kl"]


@pytest.mark.parametrize(("checkpointing", "passes"), [(False, 1), (True, 2)])
def test_activation_checkpointing_recomputes_the_same_gradient(groups, gradient, checkpointing, passes):
    trainer = learner(activation_checkpointing=checkpointing)
    before, calls = weights(trainer.model), []
    trainer.model.model.layers[0].self_attn.register_forward_pre_hook(lambda *_: calls.append(1))
    trainer.train(batch_of(groups))
    assert len(calls) == passes
    assert_close(before - weights(trainer.model), gradient)


@pytest.mark.parametrize("family", ["gpt2", "gemma2", "deepseek_v3", "mamba"])
def test_other_families_agree_with_unpadded_samples_without_dropout(tmp_path, family):
    folder = save_tiny_model(tmp_path, family)
    _, metrics = train(rollout(load_model(folder)), folder, activation_checkpointing=True)
    assert metrics["logprob/mean_abs_diff"] < 1e-5


def test_logits_keep_what_the_model_does_after_its_head(groups, tmp_path):
    model = load_model(save_tiny_model(tmp_path, "gemma2", final_logit_softcapping=0.01))
    batch = batch_of(groups)
    assert response_logits(model, batch.tokens, batch.response_mask).abs().max() <= 0.01


@pytest.mark.parametrize("what", ["loss", "gradient"])
def test_a_non_finite_value_is_an_error_and_leaves_the_weights(groups, what):
    trainer, batch = learner(), batch_of(groups)
    before = weights(trainer.model)
    if what == "loss":
        batch.logprobs[0] = math.nan
    else:
        trainer.model.lm_head.weight.register_hook(lambda gradient: gradient * math.inf)
    with pytest.raises(FloatingPointError, match=f"step 1: the {what} is not finite"):
        trainer.train(batch)
    assert torch.equal(weights(trainer.model), before)


def test_an_unknown_logprob_convention_is_refused(groups):
    with pytest.raises(ValueError, match="after_top_p"):
        learner().train(dataclasses.replace(batch_of(groups), logprob_convention="after_top_p"))


def test_the_example_loop_follows_the_policy_gradient(groups, gradient):
    model = load_model(MODEL)
    # The example does not divide by the standard deviation, so these rewards have one of 1.
    scaled = [wire.Group(group.samples, list(group.rewards / np.std(group.rewards))) for group in groups]
    metrics = runpy.run_path(str(ROOT / "examples/own_loop/loop.py"))["backward"](model, batch_of(scaled))
    assert_close(torch.cat([parameter.grad.flatten() for parameter in model.parameters()]), gradient)
    assert metrics["logprob/mean_abs_diff"] < 1e-5


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.3)])
def test_the_gradient_on_a_gpu_is_the_policy_gradient(groups, gradient, dtype, tolerance):
    step, _ = train(groups, device="cuda:0", dtype=dtype, kl_coefficient=0.1, activation_checkpointing=True)
    assert_close(step, gradient, tolerance)


def test_ranks_with_uneven_and_empty_shares_match_each_other_and_one_rank(groups, gradient, tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    processes = [
        subprocess.Popen([sys.executable, __file__, str(rank), tmp_path], env=environment)
        for rank in range(3)
    ]
    try:
        assert [process.wait(timeout=300) for process in processes] == [0, 0, 0]
    finally:
        for process in processes:
            process.kill()
    first, *others = (load_file(tmp_path / f"{rank}.safetensors") for rank in range(3))
    for other in others:
        assert all(torch.equal(first[name], other[name]) for name in first)
    assert_close(first["one_step"], gradient)
    assert first["one_step metrics"].tolist() == pytest.approx(list(train(groups)[1].values()), 1e-3, 1e-5)


def run_rank(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=3)
    ranks._CHUNK_ELEMENTS = 100_000
    groups = rollout(load_model(MODEL))
    share = [groups[:1], [], groups[1:]][rank]
    results = {}
    for name, settings in RANK_CASES.items():
        results[name], metrics = train(share, **settings)
        results[f"{name} metrics"] = torch.tensor(list(metrics.values()))
    save_file(results, f"{folder}/{rank}.safetensors")
    dist.destroy_process_group()


if __name__ == "__main__":
    run_rank(int(sys.argv[1]), sys.argv[2])
