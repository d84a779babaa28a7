"""What a trainer rank does for a job that recovers: publishing again, and saying why it ends."""

import functools
import weakref

import pytest
import torch
from safetensors.torch import load_file
from stand_in import StandIn
from test_trainer_resume import descend, plain_loop, save_small_model, start

from baton import JobError
from baton import _messages as wire
from baton._published.probe import ServedModel

path = pytest.fixture(save_small_model, scope="module", name="path")


def publishing(job, choose):
    model = start(job)
    job.attach(model, optimizer := torch.optim.AdamW(model.parameters()))
    job.publish(choose(model))
    for _ in job:
        descend(model, optimizer)
        job.publish(choose(model))


def views(model):
    """One is not contiguous, and one begins within its storage."""
    weight = model.lm_head.weight.detach()
    return model.state_dict() | {"turned": weight.T, "rows": weight[3:5], "none": weight[:0].clone()}


def kept_copies(model):
    model.kept = {name: value.bfloat16() for name, value in model.state_dict().items()}
    return model.kept


def serve_again(run):
    assert run.pull().code == "refused"
    assert run.ask(wire.Republish(run.version)).message == "the trainer's weights are asleep"
    run.order(wire.WakeUp(run.version, ["weights"]))
    assert run.ask(wire.Republish(run.version + 1)).code == "refused"
    for _ in range(2):
        run.order(wire.Republish(run.version))
        assert run.pull() == run.weights[run.version]
    run.order(wire.Sleep(run.version, ["weights"]))
    assert run.pull().code == "refused"


@pytest.mark.parametrize("choose", [lambda model: None, views, kept_copies])
def test_a_version_is_served_again_in_either_wait_with_its_first_probe(tmp_path, path, monkeypatch, choose):
    logprobs, probes = ServedModel.logprobs, []
    monkeypatch.setattr(ServedModel, "logprobs", lambda *given: probes.append(1) or logprobs(*given))
    run = StandIn(tmp_path, path, 2, probe=True)
    run.in_publish = run.in_next_batch = functools.partial(serve_again, run)
    run.run(functools.partial(publishing, choose=choose))
    assert run.publishes[1].republishes and run.weights[1][2] is not None
    assert len(probes) == 3


def test_a_version_is_not_served_past_the_call_that_it_was_asked_for_in(tmp_path, path):
    def leave_it_held():
        run.order(wire.WakeUp(run.version, ["weights"]))
        run.order(wire.Republish(run.version))

    def loop(job):
        job.attach(start(job))
        job.publish()
        held = [job._versions.publisher.holds(0)]
        for _ in job:
            held.append(job._versions.publisher.holds(0))
            job.publish()
        return held

    run = StandIn(tmp_path, path, 1)
    run.in_publish = run.in_next_batch = leave_it_held
    assert run.run(loop).result == [False, False]


def test_no_published_memory_outlives_sleep_and_a_freed_copy_is_refused_by_name(tmp_path, path):
    storages = []

    def choose(model):
        tensors = views(model) | {"model.norm.weight": model.model.norm.weight.detach().bfloat16()}
        storages[:] = [weakref.ref(tensor.untyped_storage()) for tensor in tensors.values()]
        return tensors

    def ask():
        if run.version < 2:
            assert [storage() for storage in storages] == [None] * len(storages)
            run.order(wire.WakeUp(run.version, ["weights"]))
            reply = run.ask(wire.Republish(run.version))
            assert reply.code == "refused" and "model.norm.weight was published as a copy" in reply.message

    run = StandIn(tmp_path, path, 2)
    run.in_publish = ask
    run.run(functools.partial(publishing, choose=choose))


def test_a_roll_call_is_answered_and_wakes_nothing(tmp_path, path):
    def call_the_roll():
        run.order(wire.WakeUp(run.version, []))
        assert "asleep" in run.ask(wire.Republish(run.version)).message

    run = StandIn(tmp_path, path, 1)
    run.in_publish = run.in_next_batch = call_the_roll
    run.run(plain_loop)


def raising(job):
    raise OSError("two\nlines \ud800" + "x" * 9000)


def ending_early(job):
    job.publish(start(job).state_dict())


@pytest.mark.parametrize(
    ("loop", "answer", "words"),
    [
        (raising, wire.Ok(), "OSError: two lines ?xx"),
        (ending_early, wire.Ok(), "JobError: the training loop ended before step 1"),
        (plain_loop, wire.Error("refused", "out of turn"), "JobError: out of turn"),
        (plain_loop, wire.Error("failed", "worker 0 failed"), None),
    ],
)
def test_a_rank_says_why_it_ends_unless_the_job_told_it(tmp_path, path, loop, answer, words):
    run = StandIn(tmp_path, path, 1)
    run.answer = answer
    with pytest.raises((OSError, JobError)):
        run.run(loop)
    assert len(run.notices) == (words is not None)
    for notice in run.notices:
        assert notice.message.startswith(words) and len(notice.message) <= 2000 and not notice.bad_input


def test_a_longer_run_replaces_the_model_of_a_shorter_one(tmp_path, path):
    short = StandIn(tmp_path, path, 1).run(plain_loop)
    before = load_file(tmp_path / "model/model.safetensors")
    StandIn(tmp_path, path, 2, short.checkpoint(1)).run(plain_loop)
    after = load_file(tmp_path / "model/model.safetensors")
    assert not torch.equal(before["model.norm.weight"], after["model.norm.weight"])
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["checkpoints", "model"]


def test_tensors_that_were_published_before_they_were_attached_are_served_again(tmp_path, path):
    def loop(job):
        model = start(job)
        job.publish(model.state_dict())
        for _ in job:
            job.attach(model)
            job.publish(model.state_dict())

    def serve_the_second_again():
        if run.version == 1:
            serve_again(run)
            served.append(run.version)

    run, served = StandIn(tmp_path, path, 2), []
    run.in_publish = serve_the_second_again
    run.run(loop)
    assert served == [1]
