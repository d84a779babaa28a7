"""Whole jobs that must fail, say why, and leave nothing running. Recovery is in tests/faults."""

import signal

import pytest
from jobs import HALT, ROOT, Job, await_condition, own_trainer

full = pytest.mark.full
# Restore runs only under compressed-tensors, so its failure is among the quantized jobs.
PHASES = ["finalize", "sleep"] + [
    pytest.param(phase, marks=full)
    for phase in ("pause", "flush", "copy", "verify", "continue_generation", "wake")
]


@pytest.mark.parametrize("phase", PHASES)
def test_a_failed_phase_halts_the_job_with_no_token_afterwards(tmp_path, phase):
    job = Job(tmp_path, f"faults=[{{at: {phase}, version: 2, action: fail}}]", HALT).finish(1)
    assert f"worker 0 failed in phase {phase} of version 2" in job.stderr.splitlines()[-1]
    assert [(fault["at"], fault["action"]) for fault in job.events("fault")] == [(phase, "fail")]
    assert job.phases(2)[-1] == f"{phase}:failed"
    assert job.phases(3) == []
    assert [step["versions"] for step in job.events("step")] == [[0, 0]]
    assert not (job.run_dir / "model").exists()


@pytest.mark.parametrize("layout", ["blocked", pytest.param("transposed", marks=full)])
@pytest.mark.parametrize(("check", "other"), [("digest", "probe"), ("probe", "digest")])
def test_each_check_alone_catches_a_missed_finalize_at_version_zero(tmp_path, check, other, layout):
    missed = "faults=[{at: finalize, version: 0, action: drop}]"
    job = Job(tmp_path, missed, HALT, f"update.{other}=false", f"engine.moe_layout={layout}").finish(1)
    assert f"failed in phase verify of version 0: {check}:" in job.stderr.splitlines()[-1]
    assert job.phases(0)[-1] == "verify:failed"
    assert job.events("step") == []


def test_publish_raises_with_the_worker_and_phase_and_catching_it_does_not_save_the_job(tmp_path):
    trainer = own_trainer(
        tmp_path,
        """
        job.attach(model)
        try:
            job.publish()
        except baton.JobError as error:
            print(f"rank {job.rank} caught: {error}\\n", end="")
            os._exit(0)
        """,
    )
    hang = "faults=[{at: finalize, worker: 1, version: 0, action: hang}]"
    job = Job(tmp_path, trainer, hang, HALT, "cluster.devices=2", "update.timeout=9s").finish(1)
    for rank in 0, 1:
        assert f"rank {rank} caught: worker 1 failed in phase finalize of version 0: waited 9s" in job.stdout


def test_a_state_dict_kept_across_an_offload_is_never_published_as_new(tmp_path):
    loop = "job.attach(model)\nkept = model.state_dict()\njob.publish(kept)\nfor _ in job: job.publish(kept)"
    job = Job(tmp_path, own_trainer(tmp_path, loop), HALT).finish(1)
    assert "model.embed_tokens.weight is an old view" in job.stderr
    assert job.events("step") == []


@pytest.mark.parametrize("file", ["quickstart.yaml", pytest.param("quickstart-int4.yaml", marks=full)])
def test_a_model_that_computes_more_than_it_publishes_fails_the_probe(tmp_path, file):
    trainer = own_trainer(
        tmp_path,
        """
        job.attach(model)
        job.publish()
        for batch in job:
            if batch.step == 2:
                model.model.norm.register_forward_hook(lambda _, __, hidden: hidden + hidden.flip(-1) / 4)
            job.publish()
        """,
    )
    job = Job(tmp_path, "trainer={}", trainer, HALT, file=ROOT / "configs" / file).finish(1)
    assert "does not compute what its state_dict" in job.stderr
    assert "failed in phase verify of version 2: probe:" in job.stderr.splitlines()[-1]


def test_replicas_that_differ_never_serve(tmp_path):
    trainer = own_trainer(
        tmp_path,
        """
        model.model.norm.weight.data[0] += job.rank / 64
        job.attach(model)
        job.publish()
        """,
    )
    job = Job(tmp_path, trainer, "cluster.devices=2").finish(1)
    assert "published different weights" in job.stderr.splitlines()[-1]
    assert "continue_generation" not in job.phases(0, 0) + job.phases(0, 1)


@pytest.mark.parametrize(
    ("loop", "complaint"),
    [
        ("for batch in job: pass", "trainer 0 sent next_batch where publish was due"),
        pytest.param("pass", "the training loop ended before step 1", marks=full),
        pytest.param("os._exit(0)", "trainer 0 exited with status 0", marks=full),
    ],
)
def test_a_loop_that_skips_its_work_is_no_success(tmp_path, loop, complaint):
    job = Job(tmp_path, own_trainer(tmp_path, f"job.attach(model)\njob.publish()\n{loop}"), HALT).finish(1)
    assert complaint in job.stderr


def test_a_reward_that_fails_on_every_sample_stops_the_job_and_names_itself(tmp_path):
    (tmp_path / "reward.py").write_text("def score(sample):\n    return 1 / 0\n")
    job = Job(tmp_path, "reward.function=reward.py:score").finish(1)
    assert "reward.py:score, on row" in job.stderr.splitlines()[-1]
    assert "ZeroDivisionError" in job.stderr.splitlines()[-1]
    assert job.events("step") == job.events("recovery") == []


def test_ctrl_c_ends_a_job_that_a_hangup_under_nohup_does_not(tmp_path):
    job = Job(tmp_path, "schedule.steps=100000", wrapper=["nohup"])
    job.await_step()
    job.process.send_signal(signal.SIGHUP)
    steps = len(job.metric("step"))
    await_condition(lambda: len(job.metric("step")) > steps + 2, patience=60)
    job.process.send_signal(signal.SIGINT)
    assert "stopped by SIGINT" in job.finish(1).stderr
    assert job.events("end")[0]["status"] == "failed"
