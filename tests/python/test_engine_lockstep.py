"""Ranks that hear their requests at different moments, or not at all."""

import os
import signal

import numpy as np
import pytest
import torch
from engine_ranks import running_ranks
from engine_rig import BOTH, expected_logprobs, generate, ints, sample
from engine_shards import Weights, parallel

from baton._engine.votes import Decode, Probe, Requeue, Resume, Vote, decide
from baton._messages import ContinueGeneration, Error, Flush, Logprobs, Ok, PauseGeneration, Sleep
from baton._model.logprobs import candidate_logprobs

PROBE = Logprobs(ints([1, 2, 3]), ints([4, 5]))
SHORT = generate([sample([3, 4, 5], 1), sample([6], 2)], max_new_tokens=2)
ENDLESS = generate([sample([1, 2])], max_new_tokens=10**9)
# Long enough for two ranks to open their groups on a busy machine.
TIMEOUT_S = 4


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    return [Weights(folder, "qwen3_moe", seed=seed, num_hidden_layers=1) for seed in range(2)]


@pytest.fixture
def ranks(versions):
    with running_ranks(parallel(2, tp=2)) as ranks:
        yield ranks.start(versions[0])


class Misshapen:
    """Weights with which rank 1 raises between two collectives."""

    def __init__(self, weights):
        self._weights = weights

    def load(self, *arguments, **fields):
        load, arena = self._weights.load(*arguments, **fields)
        if load.shard.rank == 1:
            norm = next(held for held in load.shard.parameters if "input_layernorm" in held.name)
            norm.arrays["weight"].shape = [3]
        return load, arena


def vote(resumes=(), probes=(), serving=True, admitted=0, waiting=()):
    return Vote(resumes, probes, serving, admitted, waiting)


def same_samples(replies):
    first, *others = ([each.response.tolist() for each in reply.samples] for reply in replies)
    assert all(other == first for other in others)
    return replies[0].samples


def assert_serves(ranks, weights):
    for result in same_samples(ranks.call(SHORT)):
        np.testing.assert_allclose(result.logprobs, expected_logprobs(weights.reference, result), atol=1e-4)


@pytest.mark.parametrize(
    ("votes", "decision"),
    [
        ([vote(), vote()], None),
        ([vote(resumes=(3,)), vote()], None),
        ([vote(resumes=(3,)), vote(resumes=(4,))], None),
        ([vote(resumes=(3, 4)), vote(resumes=(4,))], Resume(4)),
        ([vote(probes=(7,), admitted=1), vote(admitted=1)], Decode([])),
        ([vote(probes=(7,), admitted=1), vote(probes=(7,), admitted=1)], Probe(7)),
        ([vote(waiting=(1, 2, 2, 2)), vote(waiting=(2, 2, 3))], Decode([2, 2])),
        ([vote(waiting=(2, 1, 2)), vote(waiting=(1, 2, 2))], Decode([2, 1, 2])),
        ([vote(waiting=(1,)), vote(waiting=(1,), serving=False)], None),
        ([vote(admitted=1), vote(admitted=1, serving=False)], Requeue()),
        ([vote(admitted=1), vote(waiting=(1,))], Requeue()),
    ],
)
def test_ranks_do_only_what_all_were_asked_for(votes, decision):
    assert decide(votes) == decision


@pytest.mark.parametrize("early", range(2))
def test_samples_outlast_an_update_whose_pause_reaches_the_ranks_apart(ranks, versions, early):
    endless = ranks.send(ENDLESS)
    assert_serves(ranks, versions[0])
    for worker in (ranks.workers[early], ranks.workers[1 - early]):
        assert [worker.call(each) for each in (PauseGeneration(1), Flush(), Sleep(1, BOTH))] == [Ok()] * 3
    ranks.wake(versions[1])
    assert ranks.call(ContinueGeneration(1)) == [Ok()] * 2
    assert_serves(ranks, versions[1])
    for worker in (ranks.workers[early], ranks.workers[1 - early]):
        assert worker.call(PauseGeneration(2, abort=True)) == Ok()

    (result,) = same_samples(ranks.wait(endless))
    assert (result.finish, set(result.versions)) == ("aborted", {0, 1})
    expected = np.choose(result.versions, [expected_logprobs(each.reference, result) for each in versions])
    np.testing.assert_allclose(result.logprobs, expected, atol=1e-4)


def test_held_requests_start_only_when_every_rank_has_the_last(ranks, versions):
    held = ranks.send(generate([sample([7, 8])], max_new_tokens=10**9, more=True))
    last = ranks.workers[0].send(SHORT)
    # Each probe takes a round, and the next round would decode whatever can be admitted.
    for _ in range(3):
        ranks.call(PROBE)
    ranks.call(PauseGeneration(1, abort=True))
    assert len(same_samples(ranks.wait(held))[0].response) == 0
    assert ranks.workers[0].wait(last).samples[0].finish == "aborted"

    ranks.call(ContinueGeneration(1))
    held = ranks.send(generate([sample([7, 8])], more=True))
    assert_serves(ranks, versions[0])
    assert same_samples(ranks.wait(held))[0].finish == "length"


def test_a_flush_or_a_request_that_reaches_one_rank_disturbs_no_other_request(ranks, versions):
    ranks.workers[0].send(generate([sample([9])]))
    endless = ranks.send(ENDLESS)
    assert_serves(ranks, versions[0])
    assert ranks.workers[1].call(Flush()) == Ok()
    assert_serves(ranks, versions[0])
    ranks.call(PauseGeneration(1, abort=True))
    (result,) = same_samples(ranks.wait(endless))
    np.testing.assert_allclose(result.logprobs, expected_logprobs(versions[0].reference, result), atol=1e-4)


@pytest.mark.parametrize("alone", [ContinueGeneration(1), PROBE], ids=["continue", "probe"])
def test_a_rank_that_passed_alone_does_not_go_on_and_serves_the_next_update(ranks, versions, alone):
    ranks.call(PauseGeneration(1))
    lonely, other = ranks.workers
    requests = [lonely.send(alone), other.send(ContinueGeneration(2))]
    for worker in ranks.workers:
        assert worker.call(Flush()) == Ok()
    ranks.call(PauseGeneration(1))
    for reply, awaited in zip(ranks.wait(requests), [1, 0], strict=True):
        assert f"was paused while it waited for engine rank {awaited} to join" in reply.message

    for reply in ranks.call(PROBE):
        np.testing.assert_allclose(reply.values, candidate_logprobs(versions[0].reference, PROBE), atol=1e-4)
    assert ranks.call(ContinueGeneration(1)) == [Ok()] * 2
    assert_serves(ranks, versions[0])


def test_logits_that_are_not_finite_on_one_rank_fail_on_all_and_the_engine_lives_on(versions):
    with running_ranks(parallel(2)) as ranks:
        arena = ranks.start(versions[0]).arenas[1]
        healthy = arena.clone()
        arena.view(torch.float32).fill_(torch.nan)
        assert all("not finite" in reply.message for reply in ranks.call(SHORT))
        arena.copy_(healthy)
        assert_serves(ranks, versions[0])


def test_a_rank_that_dies_while_decoding_is_named_from_then_on(ranks, versions):
    endless = ranks.send(ENDLESS)
    assert_serves(ranks, versions[0])
    ranks.processes[1].kill()
    survivor, death = ranks.workers[0], Error("failed", "engine rank 1 has ended")
    assert survivor.wait(endless[0]) == death
    assert survivor.call(PauseGeneration(1)) == Ok()
    assert survivor.call(ContinueGeneration(1)) == death


def test_each_wait_ends_and_names_the_rank_awaited(versions):
    """One test, so that the waits overlap."""
    sizes = parallel(2, tp=2)
    with (
        running_ranks(sizes) as unborn,
        running_ranks(sizes, TIMEOUT_S) as stopped,
        running_ranks(sizes, TIMEOUT_S) as absent,
        running_ranks(sizes, TIMEOUT_S) as faulty,
    ):
        faulty.start(Misshapen(versions[0]))
        faults = faulty.send(SHORT)
        absent.start(versions[0])
        os.kill(stopped.start(versions[0]).processes[1].pid, signal.SIGSTOP)
        waits = [
            (unborn, unborn.plan(versions[0], 0, TIMEOUT_S)[0], "to start"),
            (stopped, SHORT, "to answer"),
            (absent, SHORT, "to join in generate"),
            (absent, PROBE, "to join in logprobs"),
            (absent, ContinueGeneration(1), "to join in continue_generation"),
        ]
        sent = [(ranks.workers[0], ranks.workers[0].send(body), purpose) for ranks, body, purpose in waits]
        for worker, request, purpose in sent:
            assert f"waited {TIMEOUT_S}s for engine rank 1 {purpose}" in worker.wait(request).message
        assert_serves(absent, versions[0])
        assert all("engine rank 1 failed: RuntimeError" in reply.message for reply in faulty.wait(faults))
