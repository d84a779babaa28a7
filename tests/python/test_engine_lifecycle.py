"""Pause, flush, sleep, failures and bad input."""

import gc
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from engine_rig import BOTH, Rig, expected_logprobs, fresh_load, generate, ints, sample
from msgspec.structs import replace
from tiny_models import save_tiny_model
from transformers import DynamicCache

from baton._channel import Request, RequestError
from baton._engine.engine import Engine
from baton._messages import ContinueGeneration, Flush, Leave, Logprobs, Ok, PauseGeneration, Sleep, WakeUp

SAMPLES = [sample(range(1, 2 + seed % 3), seed) for seed in range(8)]
PROBE = Logprobs(ints([1, 2, 3]), ints([4, 5]))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("old"), initializer_range=0.1)


@pytest.fixture(scope="module")
def new_model(tmp_path_factory):
    return fresh_load(save_tiny_model(tmp_path_factory.mktemp("new"), seed=1, initializer_range=0.1))


@contextmanager
def error_reply(code, text):
    with pytest.raises(RequestError, match=text) as raised:
        yield
    assert raised.value.reply.code == code


def live_caches():
    return sum(type(thing) is DynamicCache for thing in gc.get_objects())


def test_requests_wait_until_generation_continues(folder):
    rig = Rig(folder)
    request = rig.send(generate(SAMPLES, max_new_tokens=1))
    rig.steps(2)
    rig.call(WakeUp(0, BOTH))
    rig.steps(2)
    assert request not in rig.replies
    assert not rig.engine.has_work
    assert {result.versions[0] for result in rig.start(version=4).wait(request).samples} == {4}


@pytest.mark.parametrize(
    ("requests", "version"),
    [([Flush()], 0), ([Sleep(0, ["kv_cache"]), WakeUp(0, ["kv_cache"])], 0), ([Flush()], 1), ([], 1)],
)
def test_kept_samples_go_on_under_the_new_weights_alone(folder, new_model, requests, version):
    rig = Rig(folder).start()
    request = rig.send(generate(SAMPLES))
    rig.steps(2)
    rig.call(PauseGeneration(version))
    rig.steps(9)
    for each in requests:
        rig.call(each)
    rig.write(new_model)
    rig.call(ContinueGeneration(version))
    for result in rig.wait(request).samples:
        assert result.versions.tolist() == [0] * 2 + [version] * 4
        expected = [*expected_logprobs(rig.reference, result)[:2], *expected_logprobs(new_model, result)[2:]]
        np.testing.assert_allclose(result.logprobs, expected, atol=1e-4)


def test_abort_returns_partial_samples_that_can_be_resumed(folder):
    rig = Rig(folder, max_batch=6).start()
    whole = rig.run(SAMPLES)
    request = rig.send(generate([whole[0], *SAMPLES[1:]]))
    rig.steps(2)
    pause = rig.send(PauseGeneration(0, abort=True))
    assert list(rig.replies)[-2:] == [request, pause]
    partial = rig.replies[request].samples
    assert [(result.finish, len(result.response)) for result in partial] == [
        ("length", 6),
        *[("aborted", 2)] * 6,
        ("aborted", 0),
    ]
    rig.call(ContinueGeneration(0))
    assert not rig.engine.has_work
    np.testing.assert_array_equal([r.response for r in rig.run(partial)], [r.response for r in whole])


def test_an_abort_gives_back_running_waiting_and_held_requests_in_order(folder):
    rig = Rig(folder).start()
    requests = [rig.send(generate(SAMPLES[:1]))]
    rig.steps(2)
    requests += [rig.send(generate(SAMPLES[1:2])), rig.send(generate(SAMPLES[2:3], more=True))]
    pause = rig.send(PauseGeneration(0, abort=True))
    assert list(rig.replies)[-4:] == [*requests, pause]
    results = [rig.replies[request].samples[0] for request in requests]
    assert [(each.finish, len(each.response)) for each in results] == [("aborted", n) for n in (2, 0, 0)]


@pytest.mark.parametrize("ending", ["refused", "empty", "pause"])
def test_a_held_request_is_served_although_no_last_one_joins_it(folder, ending):
    rig = Rig(folder).start()
    held = rig.send(generate(SAMPLES, more=True))
    if ending == "refused":
        with error_reply("bad_input", "empty prompt"):
            rig.send(generate([sample([])]))
    elif ending == "empty":
        rig.call(generate([]))
    else:
        rig.call(PauseGeneration(0))
        rig.call(ContinueGeneration(0))
    assert {result.finish for result in rig.wait(held).samples} == {"length"}


def test_sleep_and_wake_act_once_however_often_they_are_asked_for(folder):
    rig = Rig(folder)
    for request in [Sleep(0, BOTH), WakeUp(0, ["weights"]), WakeUp(0, BOTH), Sleep(0, BOTH), WakeUp(0, BOTH)]:
        assert rig.call(request) == rig.call(request) == Ok()
    assert rig.memory_calls == ["map", "unmap", "trim", "map"]


def test_sleep_frees_the_cache_of_kept_samples(folder):
    rig = Rig(folder).start()
    rig.send(generate(SAMPLES))
    before = live_caches()
    rig.steps(2)
    rig.call(PauseGeneration(0))
    assert live_caches() == before + 1
    rig.call(Sleep(0, ["kv_cache"]))
    assert live_caches() == before


@pytest.mark.parametrize("tag", BOTH)
@pytest.mark.parametrize("request_", [ContinueGeneration(0), PROBE])
def test_nothing_runs_while_a_tag_is_asleep(folder, tag, request_):
    rig = Rig(folder).start()
    rig.call(PauseGeneration(0))
    rig.call(Sleep(0, [tag]))
    with error_reply("refused", f"asleep: {tag}"):
        rig.call(request_)


def test_requests_out_of_place_are_refused(folder):
    with error_reply("refused", "no model"):
        Engine(None, None, None).handle(Request(1, Flush()))
    rig = Rig(folder).start()
    for request, text in [
        (Sleep(0, BOTH), "paused"),
        (WakeUp(0, ["optimizer"]), "no optimizer"),
        (rig.load, "already"),
        (Leave(), "does not serve"),
    ]:
        with error_reply("refused", text):
            rig.call(request)
    assert rig.memory_calls == ["map"]


def test_logits_that_are_not_finite_fail_all_requests_and_the_engine_lives_on(folder):
    rig = Rig(folder, max_batch=8).start()
    running, waiting = rig.send(generate(SAMPLES)), rig.send(generate(SAMPLES))
    rig.steps(2)
    broken = fresh_load(folder)
    broken.lm_head.weight.data[3, 0] = torch.nan
    rig.write(broken)
    for reply in (rig.wait(running), rig.wait(waiting)):
        assert (reply.code, "not finite" in reply.message) == ("failed", True)
    rig.write(rig.reference)
    for result in rig.run(SAMPLES):
        np.testing.assert_allclose(result.logprobs, expected_logprobs(rig.reference, result), atol=1e-4)


@pytest.mark.parametrize(
    ("request_", "text"),
    [
        (generate([sample([1]), sample([])]), "empty prompt"),
        (generate([sample([1, 16])]), "token 16, outside the vocabulary of 16"),
        (generate([sample([-1])]), "token -1"),
        (generate([replace(sample([1]), response=ints([2]))]), "one log-probability"),
        (generate(SAMPLES, temperature=0), "temperature"),
        (generate(SAMPLES, top_p=0), "top_p"),
        (generate(SAMPLES, max_new_tokens=0), "max_new_tokens"),
        (Logprobs(ints([]), ints([1])), "no tokens"),
        (Logprobs(ints([1]), ints([99])), "candidates has token 99"),
    ],
)
def test_bad_input_is_refused_whole(folder, request_, text):
    rig = Rig(folder).start()
    with error_reply("bad_input", text):
        rig.send(request_)
    assert not rig.engine.has_work


def test_learned_positions_are_used_to_their_end_and_no_further(tmp_path):
    rig = Rig(save_tiny_model(tmp_path, "gpt2", n_positions=8)).start()
    assert len(rig.run([sample([1, 2, 3])], max_new_tokens=5)[0].response) == 5
    with error_reply("bad_input", "9 positions of the model's 8"):
        rig.run([sample([1, 2, 3])], max_new_tokens=6)
