"""Workers that join a job by themselves. Their hosts are names only: every link is on loopback."""

import json
import signal
import socket
import subprocess

import psutil
import pytest
import zmq
from jobs import PROGRAMS, Job, await_condition

WITHOUT_END = "schedule.steps=100000"


@pytest.fixture
def join():
    started = []

    def start(job, host, *options):
        command = [PROGRAMS / "baton-worker", "--join", job, "--host", host, *options]
        started.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for keeper in started:
        keeper.kill()
        keeper.communicate()


def ending_of(keeper, status):
    log = keeper.communicate(timeout=120)[1]
    assert keeper.returncode == status, log
    return log


def listeners(job):
    connections = [each for process in job.processes() for each in process.net_connections("tcp")]
    return {each.laddr.ip for each in connections if each.status == psutil.CONN_LISTEN}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_an_engine_joins_while_the_trainer_is_busy_serves_and_leaves(tmp_path, join, device):
    job = Job(
        tmp_path,
        f"cluster={{launcher: external, device: {device}, memory: 4GiB, devices: 2, placement: separate}}",
        "cluster.spare_devices=1",
        WITHOUT_END,
        "faults=[{at: train, version: 3, action: hang}]",
    )
    first = [join(job.run_dir, host, "--wait", "120", "--index", index) for host, index in ["a0", "b2"]]
    job.await_until(lambda: job.events("fault"))

    newcomer = join(job.run_dir, "c")
    job.await_until(lambda: "continue_generation" in job.phases(2, worker=1))
    updates = {row["worker"]: row for row in job.events("update") if row["version"] == 2}
    assert updates[1]["digest"] == updates[0]["digest"]
    assert updates[1]["streamed_bytes"] > 0
    assert job.phases(2).count("pause") == 1

    for process in psutil.Process(first[1].pid).children(recursive=True):
        process.resume()
    job.await_until(lambda: any(row["engine"] == 1 for row in job.events("samples")))
    newcomer.terminate()
    assert "joined as device 1" in ending_of(newcomer, 0)
    steps = len(job.events("step"))
    job.await_until(lambda: len(job.events("step")) > steps + 2)

    job.process.send_signal(signal.SIGTERM)
    job.finish(1)
    assert job.metric("step") == list(range(1, len(job.events("step")) + 1))
    assert max(job.metric("logprob/mean_abs_diff")) < 0.02
    assert job.events("recovery") == []
    for keeper in first:
        ending_of(keeper, 0)
    assert not job.invitation.parent.exists()


@pytest.mark.parametrize(
    "overrides",
    [[], pytest.param(["cluster.spare_devices=1"], marks=pytest.mark.full)],
    ids=["closed", "open"],
)
def test_a_job_on_one_machine_listens_on_loopback_alone(tmp_path, overrides):
    job = Job(
        tmp_path,
        "cluster.devices=3",
        "cluster.trainer_devices=2",
        "cluster.placement=separate",
        WITHOUT_END,
        *overrides,
    )
    job.await_step()
    assert listeners(job) == {"127.0.0.1"}
    job.process.kill()
    job.process.communicate()
    await_condition(lambda: not job.processes())


def test_a_worker_that_cannot_join_names_its_host_and_the_cause(tmp_path, join):
    def refusal(file, *options):
        log = ending_of(join(file, "far", *options), 2)
        assert log.startswith("baton-worker on far: error: cannot join: ")
        assert not any(key in log for key in invitation["keys"].values())
        return log

    def altered(**changes):
        file = tmp_path / "copy.json"
        file.touch(mode=0o600)
        file.write_text(json.dumps(invitation | changes))
        return file

    def with_keys(side):
        public, secret = (key.decode() for key in zmq.curve_keypair())
        return altered(keys=invitation["keys"] | {f"{side}_public": public, f"{side}_secret": secret})

    job = Job(tmp_path, "cluster.launcher=external")
    job.await_until(job.invitation.exists)
    invitation = json.loads(job.invitation.read_text())
    coordinator = f"127.0.0.1:{invitation['port']}"
    assert f"the coordinator at {coordinator} refused this invitation's key" in refusal(with_keys("client"))
    assert f"{coordinator} failed, as it does not have this invitation's keys" in refusal(with_keys("server"))
    assert "speaks protocol 2, and this baton-worker speaks 1" in refusal(altered(protocol=2))
    assert "the job has no worker 5" in refusal(job.run_dir, "--index", "5")

    job.process.terminate()
    job.finish(1)
    assert f"cannot read {job.invitation}" in refusal(job.run_dir)
    assert f"nothing accepts connections at {coordinator}" in refusal(altered())


def test_a_busy_port_and_a_missing_allocation_are_named_with_the_host(tmp_path, monkeypatch):
    host = socket.gethostname()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        job = Job(tmp_path, "cluster.launcher=external", f"cluster.port={port}").finish(2)
    assert f"on {host}, cannot listen on tcp://127.0.0.1:{port}: Address already in use" in job.stderr

    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    job = Job(tmp_path, "cluster.launcher=slurm").finish(2)
    assert f"slurm needs an allocation, and there is none on {host}" in job.stderr
