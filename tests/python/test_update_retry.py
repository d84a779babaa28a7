"""After any failure or timeout, in any phase and on any transport, the update succeeds when sent again."""

import re

import pytest
from engine_shards import parallel
from quantized_checkpoints import int_config
from tiny_models import save_tiny_model
from worker_rig import TAGS, TRANSPORTS, UpdateWeights, WorkerRig, fault

from baton import _messages as wire

full = pytest.mark.full
PHASES = "pause", "flush", "restore", "copy", "finalize", "verify", "continue_generation"
FAILURES = [(phase, "fail") for phase in PHASES] + [
    (phase, action) for phase in ("copy", "finalize") for action in ("corrupt", "drop")
]
TIMEOUTS = [(phase, "hang") for phase in PHASES] + [("copy", "delay")]
VERSIONS = {case: 100 * (index + 1) for index, case in enumerate(FAILURES + TIMEOUTS)}
# Each rank needs the other's scales.
QUANTIZED = {
    "sizes": parallel(ranks=2, ep=2),
    "sharded_trainer": True,
    "quantization_config": int_config(symmetric=False),
}


@pytest.fixture(
    scope="module",
    params=[
        *TRANSPORTS,
        pytest.param(QUANTIZED, id="quantized_sharded"),
        pytest.param(QUANTIZED | {"hosts": ["a", "b"]}, id="stream_quantized_sharded", marks=full),
    ],
)
def started(request, tmp_path_factory):
    """The faults are those of the engine's last rank alone."""
    last = request.param["sizes"].ranks - 1 if "sizes" in request.param else 0
    faults = [fault(at, version, action, 3600, last) for (at, action), version in VERSIONS.items()]
    settings = {"faults": faults, "timeout_s": 8, "bucket_bytes": 1 << 18}
    if "quantization_config" not in request.param:
        settings["moe_layout"] = "blocked"
    with WorkerRig(save_tiny_model(tmp_path_factory.mktemp("model")), **request.param, **settings) as rig:
        rig.restores = "quantization_config" in request.param
        yield rig


@pytest.fixture
def rig(started):
    started.version = -1
    assert started.update() is None
    started.train()
    return started


def assert_a_retry_succeeds(rig):
    assert rig.retry() is None
    rig.assert_serves(rig.served_logprobs())
    assert {version for sample in rig.do(rig.generate()).samples for version in sample.versions} == {
        rig.version
    }


@pytest.mark.parametrize(
    ("phase", "action"), FAILURES + [pytest.param(*case, marks=full) for case in TIMEOUTS]
)
def test_a_retry_succeeds_after_a_fault_on_one_rank(rig, phase, action):
    rig.version = VERSIONS[phase, action] - 1
    error = rig.update()
    if phase == "restore" and not rig.restores:
        assert error is None
    else:
        assert f"of version {rig.version}" in error
        rig.assert_gate_is_shut("no update has succeeded", rank=rig.ranks - 1)
    assert_a_retry_succeeds(rig)


def test_a_worker_that_fails_a_bucket_is_named_with_it_and_the_retry_sends_everything(rig):
    last = rig.ranks - 1
    rig.offer()
    whole = rig.replies_to(rig.send(UpdateWeights(rig.version)))[last].traffic
    rig.train()
    rig.offer()
    with rig.trainer_failing_at(bucket=3):
        (failed,) = rig.replies_to(rig.send(UpdateWeights(rig.version), ranks=[last]), [last])
    # A mirror reads the trainer in buckets of its own.
    bucket = re.search(r"bucket \d+", failed.message)[0] if rig.hosts else "bucket 3"
    assert failed.message.startswith(
        f"worker {last} failed in phase copy of version 2: {bucket} did not arrive"
    )
    rig.assert_gate_is_shut(bucket, rank=last)
    rig.do(wire.PauseGeneration(rig.version))
    assert rig.replies_to(rig.send(UpdateWeights(rig.version)))[last].traffic == whole
    rig.do(wire.ContinueGeneration(rig.version))
    rig.assert_serves(rig.served_logprobs())


@full
def test_answers_that_come_after_their_copy_timed_out_do_not_spoil_the_retry(rig):
    with rig.trainer_silent_at(bucket=2):
        assert (") by way of worker" if rig.hosts else "(bucket 2)") in rig.update()
    assert_a_retry_succeeds(rig)


@full
def test_a_retry_succeeds_once_an_engine_that_was_frozen_in_a_pause_has_thawed(rig):
    rig.strike("engine", "freeze", rig.ranks - 1)
    assert f"for engine {rig.ranks - 1} to answer pause" in rig.update()
    rig.strike("engine", "thaw", rig.ranks - 1)
    assert_a_retry_succeeds(rig)


@full
def test_an_engine_that_woke_late_reads_the_memory_that_the_next_update_writes(rig):
    rig.do(wire.Sleep(1, TAGS))
    rig.strike("engine", "freeze")
    assert "for engine 0 to answer wake_weights" in rig.ask(wire.WakeUp(1, ["weights"])).message
    rig.strike("engine", "thaw")
    rig.do(wire.PauseGeneration(1))
    rig.do(wire.WakeUp(1, ["weights"]))
    assert rig.update() is None
    rig.assert_serves(rig.served_logprobs())
