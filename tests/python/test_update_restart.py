"""A real worker stops its engine at any moment, and the next engine serves only after an update."""

import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from engine_shards import parallel
from jobs import await_condition
from quantized_checkpoints import int_config
from tiny_models import save_tiny_model
from worker_rig import (
    TAGS,
    ProcessExited,
    Status,
    StopEngine,
    UpdateWeights,
    WorkerRig,
    fault,
    shared_mappings,
)

from baton import _messages as wire

KILLED = "was killed by signal 9 (Killed)"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("model"), max_position_embeddings=4096)


def assert_serves_only_after_an_update(rig):
    rig.assert_gate_is_shut("the weights are absent")
    rig.train()
    assert rig.update(sleep=True) is None
    rig.assert_serves(rig.served_logprobs())


def stop(rig):
    """Checks that nothing of the engine is left by the time that the worker answers."""
    rig.do(StopEngine())
    assert rig.worker.children(recursive=True) == []
    assert len(shared_mappings(rig.worker)) == 1  # The staging buffer.
    with pytest.raises(RuntimeError, match="has no arena"):
        rig.arena()
    status = rig.do(Status())
    assert (status.gate_open, status.version, status.phase) == (False, None, None)
    rig.assert_gate_is_shut("no engine")


def test_an_engine_is_replaced_whatever_it_was_doing_and_leaves_no_descriptor(model):
    descriptors = []

    def replace(faults=()):
        stop(rig)
        rig.do(rig.start_engine(faults))
        assert rig.do(Status()).asleep == TAGS
        assert_serves_only_after_an_update(rig)
        descriptors.append(rig.worker.num_fds())

    with WorkerRig(model, moe_layout="blocked") as rig:
        assert rig.update() is None
        assert rig.ask(rig.start_engine()).code == "refused"
        rig.strike("engine", "freeze")
        generating = rig.send(rig.generate())
        replace()
        assert rig.reply_to(generating).message == "engine 0 was stopped"

        rig.offer()
        with rig.trainer_silent_at(bucket=2) as late:
            copying = rig.send(UpdateWeights(rig.version))
            rig.serve_until(lambda: late)
            stop(rig)
        assert rig.reply_to(copying).message.endswith("phase copy of version 2: engine 0 was stopped")
        replace([fault("finalize", 4, "crash", role="engine")])
        assert rig.exits() == []

        assert KILLED in rig.update()
        rig.serve_until(rig.exits)
        assert rig.exits() == [ProcessExited("engine", False, KILLED, True)]
        assert KILLED in rig.retry()
        replace()
        assert len(set(descriptors)) == 1


def test_a_stop_overtakes_any_start_and_can_be_repeated(model):
    with closing(WorkerRig(model)) as rig:
        rig.begin_start([0])
        assert not rig.do(Status()).gate_open
        stop(rig)
        rig.send(rig.start_engine())
        stops = [rig.send(StopEngine()) for _ in range(2)]
        assert [rig.reply_to(each) for each in stops] == [wire.Ok()] * 2
        stop(rig)
        rig.do(rig.start_engine())
        rig.greet_as_trainers()
        assert_serves_only_after_an_update(rig)
        assert rig.exits() == []


def test_the_ranks_of_an_engine_meet_again_after_one_hung_and_after_a_stop_at_their_rendezvous(model):
    settings = {
        "sizes": parallel(ranks=2, ep=2),
        "quantization_config": int_config(),
        "sharded_trainer": True,
    }
    with WorkerRig(model, **settings, faults=[fault("pause", 1, "hang", worker=1, role="engine")]) as rig:
        assert rig.update() is None
        pausing = rig.send(wire.PauseGeneration(1))
        await_condition(lambda: rig.engine_of(1).status() == psutil.STATUS_STOPPED)
        rig.do(StopEngine())
        assert "engine 1 was stopped" in rig.replies_to(pausing, [1])[0].message
        alone = rig.start_engine()
        rig.send(alone, ranks=[0])
        await_condition(Path(alone.rendezvous).exists)
        await_condition(Path(alone.rendezvous).with_name("memory-0-crew").exists)
        rig.restart_engine()
        assert_serves_only_after_an_update(rig)


def test_a_worker_that_died_in_mid_copy_is_fed_again_when_it_is_relaunched(model):
    with WorkerRig(model, separate=True, bucket_bytes=1 << 18) as rig:
        rig.offer()
        with rig.trainer_silent_at(bucket=2) as late:
            rig.send(UpdateWeights(rig.version))
            rig.serve_until(lambda: late)
            rig.relaunch_worker()
        assert_serves_only_after_an_update(rig)


def test_a_trainer_outlasts_its_engine_and_takes_the_blows_meant_for_it(model):
    command = [sys.executable, "-c", "import time; time.sleep(600)"]
    with closing(WorkerRig(model, trainer_command=command)) as rig:
        rig.begin_start([0])
        rig.do(StopEngine())
        (trainer,) = rig.worker.children()
        assert trainer.cmdline() == command
        rig.strike("engine", "kill")
        rig.strike("trainer", "freeze")
        await_condition(lambda: trainer.status() == psutil.STATUS_STOPPED)
        rig.strike("trainer", "thaw")
        await_condition(lambda: trainer.status() == psutil.STATUS_SLEEPING)
        rig.strike("trainer", "kill")
        rig.serve_until(rig.exits)
        assert rig.exits() == [ProcessExited("trainer", False, KILLED, True)]


def test_a_device_whose_engine_is_retired_starts_with_its_trainer_alone(model):
    with WorkerRig(model, engine=False) as rig:
        stop_reply, status = rig.ask(StopEngine()), rig.do(Status())
        assert (stop_reply, status.gate_open) == (wire.Ok(), False)
        assert "has not been started with an engine" in rig.ask(rig.start_engine()).message
        assert rig.worker.children() == []
