"""The conformance suite: what a real worker refuses and what it survives, with every engine and transport."""

import re
from functools import partial

import numpy as np
import pytest
import torch
from servers import SERVERS
from sglang_rigs import SGLANG_SERVERS
from tiny_models import save_tiny_model
from worker_rig import TAGS, TRANSPORTS, Updated, UpdateWeights, WorkerRig, fault, samples

from baton import _messages as wire

NORM = "model.norm.weight"
# Far apart, so that each test can take the version of the fault that it wants.
FAULTS = {
    "flip_in_transit": fault("copy", 105, "corrupt"),
    "flip_in_arena": fault("finalize", 205, "corrupt"),
    "lose_bucket": fault("copy", 305, "drop"),
    "slow_reader": fault("copy", 405, "delay", 0.2),
    "fail_finalize": fault("finalize", 505, "fail"),
}


BUILT_IN = [
    pytest.param(partial(WorkerRig, moe_layout="blocked", **case.values[0]), id=case.id, marks=case.marks)
    for case in TRANSPORTS
]


@pytest.fixture(scope="module", params=BUILT_IN + SERVERS + SGLANG_SERVERS)
def started(request, tmp_path_factory):
    folder = save_tiny_model(tmp_path_factory.mktemp("model"), max_position_embeddings=4096)
    with request.param(folder, faults=list(FAULTS.values()), timeout_s=15) as rig:
        yield rig


@pytest.fixture
def rig(started):
    started.version = -1
    assert started.update() is None
    return started


def one_by_one(request):
    last = request.samples[-1]
    return [wire.Generate([each], request.sampling, more=each is not last) for each in request.samples]


def update_with(rig, name):
    rig.version = FAULTS[name]["version"] - 1
    rig.train()
    return rig.update()


def test_an_omitted_tensor_is_listed_as_missing_and_a_misnamed_one_as_unexpected(rig):
    for _ in range(4):
        assert rig.update() is None
    tensors = rig.model.state_dict()
    norm = tensors.pop(NORM)
    assert rig.update(tensors) == f"worker 0 failed in phase verify of version 5: coverage: missing: {NORM}"
    rig.assert_gate_is_shut("missing")
    assert rig.update(tensors | {"model.nrom.weight": norm}).endswith("unexpected: model.nrom.weight")
    rig.assert_gate_is_shut("unexpected")


@pytest.mark.parametrize(
    ("name", "finding"),
    [
        ("flip_in_transit", "digest: different from what the trainer sent: model.embed_tokens.weight"),
        ("flip_in_arena", "digest: different in the engine's memory: model.embed_tokens.weight"),
        ("lose_bucket", "coverage: missing: model.embed_tokens.weight"),
        ("fail_finalize", "failed in phase finalize"),
    ],
)
def test_after_a_bad_update_no_token_comes_until_a_good_one(rig, name, finding):
    if name == "flip_in_arena" and rig.drives_a_server:
        pytest.skip("a server's memory is its own")
    assert finding in update_with(rig, name)
    rig.assert_gate_is_shut(finding)
    assert rig.update() is None
    rig.assert_serves(rig.fresh_load())


def test_a_slow_reader_is_never_overtaken(rig):
    assert update_with(rig, "slow_reader") is None
    rig.assert_serves(rig.fresh_load())


def test_a_trainer_that_stops_answering_mid_copy_is_named_and_the_next_update_succeeds(rig):
    rig.train()
    with rig.trainer_silent_at(bucket=2):
        error = rig.update()
    assert "failed in phase copy of version 1: waited 15s (update.timeout) for the weights from" in error
    rig.assert_gate_is_shut("phase copy")
    rig.train()
    assert rig.update() is None
    rig.assert_serves(rig.fresh_load())


def test_a_trainer_that_fails_mid_copy_is_reported_and_the_next_update_succeeds(rig):
    with rig.trainer_failing_at(bucket=1):
        # A mirror reads the trainer in buckets of its own.
        bucket = r"\d" if rig.hosts else "1"
        assert re.search(f"bucket {bucket} did not arrive from .*trainer.*: OSError: no more", rig.update())
    rig.assert_gate_is_shut("phase copy")
    rig.train()
    assert rig.update() is None
    rig.assert_serves(rig.fresh_load())


def test_an_update_delivered_twice_runs_once_and_gets_the_same_answer(rig):
    rig.train()
    rig.offer()
    request = rig.send(UpdateWeights(rig.version))
    answer = rig.reply_to(request)
    assert isinstance(answer, Updated)
    rig.notices.clear()
    assert rig.reply_to(rig.send(UpdateWeights(rig.version), request)) == answer
    assert rig.notices == []
    rig.do(wire.ContinueGeneration(rig.version))
    rig.assert_serves(rig.fresh_load())


def test_generation_after_a_sleep_that_discarded_the_weights_is_refused(rig):
    rig.do(wire.Sleep(rig.version, TAGS))
    rig.do(wire.WakeUp(rig.version, TAGS))
    rig.assert_gate_is_shut("the weights are absent")


def test_new_weights_never_run_on_a_prefix_cached_under_old_ones(rig):
    request = rig.generate(prompt=np.arange(40) % 16)
    warm = rig.do(request).samples[0]
    rig.train()
    assert rig.update() is None
    updated = rig.do(request).samples[0]
    assert rig.update(sleep=True) is None
    cold = rig.do(request).samples[0]
    np.testing.assert_array_equal(updated.logprobs, cold.logprobs)
    assert not np.array_equal(updated.logprobs, warm.logprobs)


def test_requests_paused_mid_decode_finish_with_a_version_for_each_token(rig):
    requests = [rig.send(request) for request in one_by_one(rig.generate(count=8, tokens=300))]
    rig.do(rig.generate())
    rig.train()
    assert rig.update() is None
    for request in requests:
        (sample,) = rig.reply_to(request).samples
        assert sample.finish == "length"
        assert list(sample.versions) == sorted(sample.versions)
        assert set(sample.versions) == {0, 1}


def test_of_requests_sent_across_a_pause_each_comes_back_before_its_answer_or_is_refused(rig):
    requests = one_by_one(rig.generate(count=8, tokens=4000))
    before = [rig.send(request) for request in requests[:5]]
    pause = rig.send(wire.PauseGeneration(rig.version, abort=True))
    after = [rig.send(request) for request in requests[5:]]
    assert rig.reply_to(pause) == wire.Ok()
    assert all(rig.has_answered(request) for request in before)
    assert [rig.reply_to(request).samples[0].finish for request in before] == ["aborted"] * 5
    assert [rig.reply_to(request).code for request in after] == ["refused"] * 3
    assert rig.update() is None
    rig.assert_serves(rig.fresh_load())


def test_requests_held_by_a_failed_update_get_no_further_token(rig):
    long = rig.send(rig.generate(count=8, tokens=4000))
    rig.do(rig.generate())
    assert rig.update({}) is not None
    rig.assert_gate_is_shut("missing")
    rig.do(wire.PauseGeneration(rig.version, abort=True))
    for sample in rig.reply_to(long).samples:
        assert sample.finish == "aborted"
        assert set(sample.versions) == {0}


def test_sampled_logprobs_are_the_models_at_the_temperature_and_a_stop_token_ends_an_answer(rig):
    sampling = wire.Sampling(max_new_tokens=6, temperature=0.25, top_p=1.0, stop_tokens=[3, 5])
    answers = rig.do(wire.Generate(samples(12), sampling)).samples
    assert {answer.finish for answer in answers} == {"stop", "length"}
    errors = []
    for answer in answers:
        stops = np.isin(answer.response, sampling.stop_tokens)
        assert not stops[:-1].any()
        assert (answer.finish, len(stops)) == (("stop", len(stops)) if stops[-1] else ("length", 6))
        tokens = torch.tensor([*answer.prompt, *answer.response], device=rig.device)
        logits = rig.model(tokens[None]).logits[0, len(answer.prompt) - 1 : -1].detach().cpu()
        expected = (logits / 0.25).log_softmax(-1)[range(len(stops)), answer.response.tolist()]
        errors.extend(np.abs(answer.logprobs - expected.numpy()))
    assert np.median(errors) < 0.02


def test_weights_kept_through_a_sleep_serve_as_before(rig):
    rig.do(wire.Sleep(rig.version, TAGS, keep_weights=True))
    rig.do(wire.WakeUp(rig.version, TAGS))
    rig.do(wire.ContinueGeneration(rig.version))
    rig.assert_serves(rig.fresh_load())


def test_a_prompt_outside_the_vocabulary_is_refused_and_the_engine_goes_on(rig):
    assert rig.ask(rig.generate(prompt=(1, 99))).code == "bad_input"
    assert len(rig.do(rig.generate()).samples) == 2


def test_a_malformed_message_is_answered_and_the_worker_goes_on(rig):
    rig.notices.clear()
    rig.send_frames([b"\x80\x04not json"])
    assert len(rig.do(rig.generate()).samples) == 2
    assert [notice.code for notice in rig.notices] == ["malformed"]
