"""Recovery of whole jobs on a GPU. tests/faults has the long matrix, on CPU slots."""

import pytest
from jobs import Job, await_condition

pytestmark = pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.full), pytest.param("cuda", marks=pytest.mark.gpu)]
)


def cluster(device, devices, settings):
    sharing = f", devices_per_gpu: {devices}" if device == "cuda" else ""
    return f"cluster={{device: {device}, devices: {devices}{sharing}, {settings}}}"


def actions(job):
    return [row["action"] for row in job.events("recovery")]


def digests(job, version, worker=0):
    rows = job.events("update")
    return [row["digest"] for row in rows if (row["version"], row["worker"]) == (version, worker)]


def test_a_bad_update_is_sent_again_and_a_worker_lost_in_the_copy_is_replaced(tmp_path, device):
    faults = "{at: copy, version: 1, action: corrupt}, {at: copy, role: worker, version: 2, action: crash}"
    job = Job(
        tmp_path,
        cluster(device, 2, "placement: separate"),
        f"faults=[{faults}]",
        "update.bucket_size=1MiB",
        "schedule.steps=3",
    ).finish(recovers=True)
    assert actions(job) == ["retry", "restart"]
    assert "different from what the trainer sent" in job.events("recovery")[0]["reason"]
    assert job.metric("step") == [1, 2, 3]
    assert max(job.metric("logprob/mean_abs_diff")) < 0.02


def test_an_engine_is_restarted_and_a_lost_trainer_rolls_back_to_its_checkpoint(tmp_path, device):
    faults = "{at: generate, role: engine, version: 1, action: crash}, {at: train, version: 4, action: crash}"
    job = Job(
        tmp_path, f"faults=[{faults}]", "schedule={steps: 4, checkpoint_every: 2}", device=device
    ).finish(recovers=True)
    assert actions(job) == ["restart", "roll_back"]
    assert job.metric("step") == [1, 2, 3, 3, 4]
    committed, restored = digests(job, 2)
    assert restored == committed
    assert max(job.metric("logprob/mean_abs_diff")) < 0.02


def test_a_sharded_job_resumes_after_kill_9_with_the_weights_of_its_checkpoint(tmp_path, device):
    settings = (
        cluster(device, 2, "offload: always"),
        "engine.parallel.ep=2",
        "trainer.sharding=fsdp2",
        "schedule={steps: 4, checkpoint_every: 2}",
        "faults=[{at: train, version: 4, action: hang}]",
    )
    killed = Job(tmp_path, *settings)
    killed.await_step()
    await_condition(lambda: killed.events("fault"))
    killed.process.kill()
    killed.process.communicate()
    await_condition(lambda: not killed.processes())

    job = Job(tmp_path, *settings).finish()
    assert [row["version"] for row in job.events("start")] == [0, 2]
    assert job.metric("step") == [1, 2, 3, 3, 4]
    for worker in range(2):
        committed, restored = digests(job, 2, worker)
        assert restored == committed
    assert max(job.metric("logprob/mean_abs_diff")) < 0.02
