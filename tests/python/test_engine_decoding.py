"""Tokens and log-probabilities of batched decoding, against a full forward pass."""

import numpy as np
import pytest
import torch
from engine_rig import DEVICES, Rig, expected_logprobs, fresh_load, full_forward, generate, sample
from msgspec.structs import replace
from tiny_models import FAMILIES, save_tiny_model
from torch.nn.modules.module import register_module_forward_pre_hook

from baton._engine import decoder, lane
from baton._engine.batch import Batch
from baton._engine.sampling import Draw, sample_tokens, uniform_for
from baton._engine.traits import traits_of
from baton._loading import load_model
from baton._messages import ContinueGeneration, PauseGeneration

PROMPTS = [[3], [2, 7, 9, 8, 2, 8, 5], [5, 6, 7], [5, 6, 7], [9, 9, 2], [4, 3, 2, 11, 15], [12, 13]]
SAMPLES = [sample(prompt, seed) for seed, prompt in enumerate(2 * PROMPTS)]


@pytest.fixture(scope="module")
def moe(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("moe"), initializer_range=0.1)


@pytest.fixture
def input_shapes():
    """The [rows, tokens] of each forward pass."""
    shapes = []

    def record(module, arguments):
        if isinstance(module, torch.nn.Embedding):
            shapes.append(tuple(arguments[0].shape))

    with register_module_forward_pre_hook(record):
        yield shapes


def responses(results):
    return [result.response.tolist() for result in results]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", FAMILIES)
def test_mixed_batches_match_a_full_forward_pass(tmp_path, family, device):
    rig = Rig(save_tiny_model(tmp_path, family, initializer_range=0.1), max_batch=5, device=device).start()
    lengths = [2 + 3 * index % 7 for index in range(len(SAMPLES))]
    requests = [
        rig.send(generate([each], n, temperature=4)) for each, n in zip(SAMPLES, lengths, strict=True)
    ]
    results = [rig.wait(request).samples[0] for request in requests]
    assert [len(result.response) for result in results] == lengths
    for result in results:
        np.testing.assert_allclose(result.logprobs, expected_logprobs(rig.reference, result, 4), atol=3e-5)


def test_a_response_ends_with_its_stop_token_or_at_the_limit(moe):
    results = Rig(moe).start(version=3).run(SAMPLES, max_new_tokens=5, stop_tokens=[4, 10])
    assert [(result.id, result.prompt.tolist()) for result in results] == list(enumerate(2 * PROMPTS))
    assert {result.finish for result in results} == {"stop", "length"}
    for result in results:
        *body, last = result.response
        assert not {4, 10} & set(body)
        assert result.finish == ("stop" if last in (4, 10) else "length")
        assert result.finish == "stop" or len(result.response) == 5
        assert result.versions.tolist() == [3] * len(result.response)


def test_tokens_depend_on_the_seed_and_not_on_the_batch(moe):
    together = responses(Rig(moe).start().run(SAMPLES, top_p=0.9))
    assert responses(Rig(moe, max_batch=1).start().run(SAMPLES, top_p=0.9)) == together
    assert responses(Rig(moe, max_batch=3).start().run(SAMPLES[::-1], top_p=0.9)) == together[::-1]
    assert together[2] != together[3]


def test_requests_with_different_settings_share_a_batch(moe):
    rig = Rig(moe).start()
    settings = [{"temperature": 0.5, "top_p": 0.6}, {"max_new_tokens": 9}, {"stop_tokens": [1, 2, 3]}]
    alone = [responses(rig.run(SAMPLES, **each)) for each in settings]
    requests = []
    for each in settings:
        requests.append(rig.send(generate(SAMPLES, **each)))
        rig.steps(2)
    assert [responses(rig.wait(request).samples) for request in requests] == alone


def test_a_partial_response_is_continued_to_the_same_end(moe):
    rig = Rig(moe).start()
    whole = rig.run(SAMPLES, max_new_tokens=6)
    partial = [replace(result, versions=result.versions + 7) for result in rig.run(SAMPLES, max_new_tokens=2)]
    continued = rig.run(partial, max_new_tokens=6)
    assert responses(continued) == responses(whole)
    np.testing.assert_allclose([r.logprobs for r in continued], [r.logprobs for r in whole], atol=1e-4)
    assert continued[0].versions.tolist() == [7, 7, 0, 0, 0, 0]


def test_nothing_to_generate_is_answered_at_once(moe):
    rig = Rig(moe).start()
    (done,) = rig.run(SAMPLES[:1], max_new_tokens=2)
    assert rig.call(generate([])).samples == []
    assert rig.call(generate([done], max_new_tokens=2)).samples[0].finish == "length"
    assert rig.call(generate([done], stop_tokens=[done.response[-1]])).samples[0].finish == "stop"


def test_top_p_limits_the_choice_and_leaves_the_logprob_alone(moe):
    rig = Rig(moe).start()
    for result in rig.run(SAMPLES, temperature=0.6, top_p=0.5):
        np.testing.assert_allclose(result.logprobs, expected_logprobs(rig.reference, result, 0.6), atol=1e-4)
        for row, token in zip(np.exp(full_forward(rig.reference, result, 0.6)), result.response, strict=True):
            assert row[row > row[token]].sum() < 0.5


@pytest.mark.parametrize(("top_p", "shares"), [(1.0, [0.1, 0.5, 0.15, 0.25]), (0.7, [0, 2 / 3, 0, 1 / 3])])
@pytest.mark.parametrize("varying", ["seed", "index"])
def test_tokens_follow_the_distribution(top_p, shares, varying):
    uniforms = [uniform_for(n, 0) if varying == "seed" else uniform_for(0, n) for n in range(20000)]
    logits = torch.tensor([0.1, 0.5, 0.15, 0.25]).log().expand(len(uniforms), -1)
    tokens = [token for token, _ in sample_tokens(logits, [Draw(1.0, top_p, u) for u in uniforms])]
    np.testing.assert_allclose(np.bincount(tokens) / len(tokens), shares, atol=0.015)


def test_the_extreme_draws_stay_inside_the_nucleus():
    logits = torch.tensor([0.1, 0.5, 0.3, 0.1]).log().expand(2, -1)
    sampled = sample_tokens(logits, [Draw(1.0, 0.7, 0.0), Draw(1.0, 0.7, 1 - 2**-53)])
    assert [token for token, _ in sampled] == [1, 2]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("bad", [float("nan"), float("inf"), float("-inf")])
def test_one_logit_that_is_not_finite_gives_no_token(bad, device):
    with pytest.raises(FloatingPointError):
        sample_tokens(torch.tensor([[0, 1, 2], [0, bad, 2]], device=device), [Draw(1.0, 0.9, 0.5)] * 2)


def test_one_prompt_is_prefilled_once_and_finished_samples_leave_the_batch(moe, input_shapes):
    results = Rig(moe).start().run([sample([5, 6, 7], seed) for seed in range(16)], stop_tokens=range(6))
    lengths = [len(result.response) for result in results]
    assert input_shapes == [(1, 3)] + [(sum(n > step for n in lengths), 1) for step in range(1, max(lengths))]


def test_requests_with_more_start_together_and_give_the_bits_of_one_request(moe, input_shapes):
    rig = Rig(moe, "bfloat16", max_batch=5).start()
    whole = rig.run(SAMPLES, stop_tokens=[4, 10])
    passes, requests = input_shapes.copy(), []
    input_shapes.clear()
    for pair in zip(SAMPLES[::2], SAMPLES[1::2], strict=True):
        assert not rig.engine.has_work
        requests.append(rig.send(generate(pair, stop_tokens=[4, 10], more=pair[1] is not SAMPLES[-1])))
        rig.steps(1)
    apart = [each for request in requests for each in rig.wait(request).samples]
    assert input_shapes == passes
    assert responses(apart) == responses(whole)
    assert [each.logprobs.tobytes() for each in apart] == [each.logprobs.tobytes() for each in whole]


def test_a_group_whose_samples_come_one_by_one_has_its_prompt_computed_once(moe, input_shapes):
    rig, requests = Rig(moe, max_batch=3).start(), []
    for seed, prompt in enumerate([[5, 6, 7]] * 5 + [[2, 7, 9, 8]] * 3):
        requests.append(rig.send(generate([sample(prompt, seed)], max_new_tokens=3 + seed % 3)))
        rig.steps(1)
    results = [rig.wait(request).samples[0] for request in requests]
    assert [shape for shape in input_shapes if shape[1] > 1] == [(1, 3), (1, 4)]
    for result in results:
        np.testing.assert_allclose(result.logprobs, expected_logprobs(rig.reference, result), atol=1e-4)


def test_a_prompt_is_computed_again_for_new_weights(moe, tmp_path):
    rig = Rig(moe).start()
    rig.send(generate([sample([5, 6, 7])], max_new_tokens=40))
    rig.steps(1)
    rig.call(PauseGeneration(0))
    newer = fresh_load(save_tiny_model(tmp_path, initializer_range=0.2))
    rig.write(newer)
    rig.call(ContinueGeneration(1))
    (result,) = rig.run([sample([5, 6, 7], seed=1)])
    np.testing.assert_allclose(result.logprobs, expected_logprobs(newer, result), atol=1e-4)


def test_partial_samples_go_on_as_if_never_cut_and_pad_no_short_one_to_their_length(moe, input_shapes):
    rig = Rig(moe).start()
    whole = rig.run(SAMPLES[:4], max_new_tokens=40)
    cut = [
        replace(each, response=each.response[:n], logprobs=each.logprobs[:n], versions=each.versions[:n])
        for each, n in zip(whole, [35, 0, 2, 33], strict=True)
    ]
    input_shapes.clear()
    results = rig.run(cut, max_new_tokens=40)
    assert [shape for shape in input_shapes if shape[1] > 1] == [(2, 36), (1, 7), (1, 5)]
    assert responses(results) == responses(whole)
    np.testing.assert_allclose([r.logprobs for r in results], [r.logprobs for r in whole], atol=1e-4)


def test_short_samples_decode_apart_from_a_long_partial_one_until_few_are_left(
    moe, input_shapes, monkeypatch
):
    monkeypatch.setattr(lane, "_CHEAP_PADDING", 0)
    rig = Rig(moe).start()
    (partial,) = rig.run([sample([5, 6, 7])], max_new_tokens=30)
    input_shapes.clear()
    requests = [
        rig.send(generate([each], max_new_tokens=length))
        for each, length in [(partial, 35), *((sample([8, 9], n), 2) for n in range(5)), (sample([8, 9]), 4)]
    ]
    results = [rig.wait(request).samples[0] for request in requests]
    assert input_shapes == [(1, 33), (1, 2), (1, 1), (6, 1), (1, 1), (1, 1), (2, 1), (1, 1)]
    for result in results:
        np.testing.assert_allclose(result.logprobs, expected_logprobs(rig.reference, result), atol=1e-4)


def test_a_stop_token_from_a_tool_does_not_end_the_response(moe):
    rig = Rig(moe).start()
    (turn,) = rig.run(SAMPLES[:1], max_new_tokens=2)
    turn.versions[-1] = -1
    (result,) = rig.run([turn], stop_tokens=[int(turn.response[-1])])
    assert result.versions.tolist()[:3] == [0, -1, 0]


def test_waiting_samples_take_the_places_of_finished_ones(moe, input_shapes):
    rig = Rig(moe, max_batch=4).start()
    long = rig.send(generate(SAMPLES[:1], max_new_tokens=40))
    rig.run(SAMPLES, max_new_tokens=2)
    assert long not in rig.replies
    assert max(rows for rows, _ in input_shapes) == 4


def test_a_long_prefill_is_spread_over_steps(moe, input_shapes, monkeypatch):
    whole = responses(Rig(moe).start().run(SAMPLES))
    input_shapes.clear()
    monkeypatch.setattr(decoder, "_PREFILL_TOKENS", 6)
    assert responses(Rig(moe).start().run(SAMPLES)) == whole
    assert all(rows == 1 or rows * tokens <= 6 for rows, tokens in input_shapes if tokens > 1)


def test_two_thousand_requests_of_one_sample_cost_the_passes_of_one_request(moe, input_shapes):
    rig, samples = Rig(moe, max_batch=512).start(), [sample([2 + n // 8 % 9, 8], n) for n in range(2048)]
    whole = rig.run(samples, max_new_tokens=2)
    passes = len(input_shapes)
    requests = [rig.send(generate([each], max_new_tokens=2)) for each in samples]
    assert responses(rig.wait(request).samples[0] for request in requests) == responses(whole)
    assert len(input_shapes) == 2 * passes


def test_a_checkpoint_that_asks_for_the_router_loss_decodes_without_it(tmp_path):
    model = load_model(save_tiny_model(tmp_path, "qwen3_moe", output_router_logits=True))
    with torch.inference_mode():
        batch = Batch(model, traits_of(model), [(1, 2, 3), (4, 5)])
        batch.advance([6, 7])
        torch.testing.assert_close(batch.logits[1], model(torch.tensor([[4, 5, 7]])).logits[0, -1])
