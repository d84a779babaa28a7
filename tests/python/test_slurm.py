import contextlib
import json
import subprocess
import time
from statistics import mean

import pytest
import zmq
import zmq.utils.monitor
from jobs import PROGRAMS, QUICKSTART, await_condition
from slurm_rig import NODES, BatchJob, Cluster, run

pytestmark = pytest.mark.cluster

SEPARATE = "cluster.placement=separate"
ENGINE, TRAINER = "baton._engine", "baton._grpo"
WITHOUT_END = "schedule.steps=100000"


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("slurm"))
    yield cluster
    cluster.close()


@pytest.fixture
def cluster(slurm):
    yield slurm
    slurm.clear()


def assert_nothing_is_left(cluster, job):
    await_condition(lambda: not any(cluster.processes_on(node) for node in NODES), patience=30)
    assert not job.invitation.parent.exists()


def test_the_quickstart_learns_on_two_nodes_and_resumes_after_a_requeue(cluster, tmp_path):
    job = BatchJob(tmp_path, 2, SEPARATE, "schedule.checkpoint_every=1000", "watch.tensorboard=true")
    job.await_until(lambda: len(job.events("step")) >= 40)
    assert [(cluster.runs(node, ENGINE), cluster.runs(node, TRAINER)) for node in NODES] == [
        (True, False),
        (False, True),
        (False, False),
    ]
    first_keys = json.loads(job.invitation.read_text())["keys"]

    run("scontrol", "requeue", job.id)
    job.await_until(lambda: job.state() == "PENDING")
    assert [row["signal"] for row in job.events("end")] == ["SIGTERM"]
    [checkpoint] = job.events("checkpoint")
    assert checkpoint["step"] == len(job.events("step"))
    assert_nothing_is_left(cluster, job)
    # Slurm would hold it back for two minutes.
    run("scontrol", "update", f"job={job.id}", "StartTime=now")
    job.await_until(job.invitation.exists)
    assert not set(first_keys.values()) & set(json.loads(job.invitation.read_text())["keys"].values())

    job.finish()
    assert [row["version"] for row in job.events("start")] == [0, checkpoint["step"]]
    assert job.metric("step") == list(range(1, 301))
    assert "the watcher did not finish" not in job.log
    rewards = job.metric("reward/mean")
    assert mean(rewards[:3]) < 0.2
    assert mean(rewards[-10:]) >= 0.7
    assert job.events("alarm") == job.events("recovery") == []
    assert all(row["streamed_bytes"] > 0 for row in job.events("update"))
    assert "hosts: node1, node2" in job.log
    assert_nothing_is_left(cluster, job)


def test_trainer_ranks_and_an_engine_s_ranks_meet_across_nodes(cluster, tmp_path):
    job = BatchJob(tmp_path, 2, "trainer.sharding=fsdp2", "engine.parallel.ep=2", "schedule.steps=3").finish()
    assert job.metric("step") == [1, 2, 3]
    assert max(job.metric("logprob/mean_abs_diff")) < 0.02
    assert job.events("recovery") == []


@pytest.mark.parametrize("phase", ["copy", "finalize"])
def test_an_engine_behind_a_partition_serves_nothing_and_rejoins_at_the_current_version(
    cluster, tmp_path, phase
):
    # The delay holds the phase open while the rules are put in.
    job = BatchJob(
        tmp_path,
        3,
        SEPARATE,
        WITHOUT_END,
        "cluster.trainer_devices=1",
        "cluster.lease=10s",
        f"faults=[{{at: {phase}, worker: 1, version: 3, action: delay, delay: 3s}}]",
    )

    def after(moment, kind, **fields):
        return [row for row in job.events(kind) if row["t"] > moment and fields.items() <= row.items()]

    job.await_until(lambda: job.events("fault"))
    with cluster.cut_off("node2"):
        cut = time.time()
        assert cluster.runs("node2", ENGINE)
        job.await_until(lambda: not cluster.runs("node2", ENGINE))
        stopped = time.time()
        job.await_until(lambda: len(after(stopped, "step")) >= 5)
        assert not cluster.runs("node2", ENGINE)
        healed = time.time()
    assert phase not in job.phases(3, worker=1)
    [loss] = after(cut, "recovery", action="restart")
    assert "node2 was cut off" in loss["reason"]
    assert stopped < loss["t"]

    job.await_until(lambda: after(healed, "samples", engine=1))
    run("scancel", "--batch", "--signal=TERM", job.id)
    job.finish("FAILED")
    assert job.events("end")[0]["signal"] == "SIGTERM"
    opened = after(cut, "phase", worker=1, phase="continue_generation")[0]
    assert opened["t"] > healed
    assert opened["version"] >= max(row["step"] for row in job.events("step") if row["t"] < opened["t"])
    for row in after(cut, "samples", engine=1):
        assert row["t"] > opened["t"]
        assert row["versions"] == [row["step"] - 1] * 2
    digests = {row["worker"]: row["digest"] for row in after(cut, "update", version=opened["version"])}
    assert digests[1] == digests[0]
    assert job.metric("step") == list(range(1, len(job.events("step")) + 1))
    assert max(job.metric("logprob/mean_abs_diff")) < 0.05
    assert after(cut, "recovery", action="roll_back") == []
    assert_nothing_is_left(cluster, job)


def greet(address, server_key=None, own_pair=None):
    """The answer to a hello, or None if the server hung up."""
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger = 0
        if server_key:
            socket.curve_serverkey = server_key
            socket.curve_publickey, socket.curve_secretkey = own_pair
        outcomes = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
        with socket.get_monitor_socket(outcomes) as monitor:
            socket.connect(f"tcp://{address}")
            body = {"role": "worker", "index": 99}
            hello = {"protocol": 1, "incarnation": "x", "id": 1, "type": "hello", "body": body}
            # A socket that has been refused already has nowhere to send, and would block.
            with contextlib.suppress(zmq.Again):
                socket.send_json(hello, zmq.NOBLOCK)
            assert monitor.poll(60_000)
            admitted = zmq.utils.monitor.recv_monitor_message(monitor)["event"] != zmq.EVENT_DISCONNECTED
            socket.disable_monitor()
        return socket.recv_json()["body"]["message"] if socket.poll(60_000 if admitted else 500) else None


def test_every_port_refuses_a_client_without_the_listed_key_and_no_key_shows(cluster, tmp_path):
    job = BatchJob(tmp_path, 2, SEPARATE, WITHOUT_END)
    job.await_until(lambda: job.events("step"))
    keys = {name: key.encode() for name, key in json.loads(job.invitation.read_text())["keys"].items()}
    listeners = [address for node in NODES for address in cluster.listeners_on(node)]
    # The coordinator and two workers.
    assert [address.split(":")[0] for address in listeners] == [NODES["node1"]] * 2 + [NODES["node2"]]
    for address in listeners:
        assert greet(address) is None
        assert greet(address, keys["server_public"], zmq.curve_keypair()) is None
        listed = keys["client_public"], keys["client_secret"]
        assert greet(address, keys["server_public"], listed) == "worker 99 is not expected"

    assert [path.stat().st_mode & 0o777 for path in (job.invitation.parent, job.invitation)] == [0o700, 0o600]
    shown = job.log.encode()
    for pid in [pid for node in NODES for pid in cluster.processes_on(node)]:
        shown += run("cat", f"/proc/{pid}/cmdline", f"/proc/{pid}/environ").encode()
    for name in ["resolved.yaml", "events.jsonl", "status.json", "journal.sqlite"]:
        shown += (job.run_dir / name).read_bytes()
    assert b"--join" in shown
    assert [name for name, key in keys.items() if key in shown] == []

    steps = len(job.events("step"))
    job.await_until(lambda: len(job.events("step")) > steps)
    assert job.events("recovery") == []


def test_a_node_that_is_down_is_named(cluster, tmp_path):
    job = run("sbatch", "--parsable", "--nodes=2", "--no-kill", "--output=/dev/null", "--wrap=sleep 600")
    await_condition(lambda: run("squeue", "--noheader", f"--jobs={job}", "--format=%T") == "RUNNING")
    run("scontrol", "update", "node=node2", "state=down", "reason=test")
    try:
        command = [PROGRAMS / "baton", "run", QUICKSTART, f"run_dir={tmp_path}", "cluster.launcher=slurm"]
        allocation = [f"SLURM_JOB_ID={job}", "SLURM_JOB_NODELIST=node[1-2]"]
        refused = subprocess.run(["env", *allocation, *command], capture_output=True, text=True, timeout=60)
    finally:
        run("scontrol", "update", "node=node2", "state=resume")
    assert refused.returncode == 2
    assert f"Slurm job {job} on head: node node2 is down" in refused.stderr


def test_gpus_by_task_are_refused(cluster, tmp_path):
    command = [PROGRAMS / "baton", "run", QUICKSTART, f"run_dir={tmp_path}", "cluster.launcher=slurm"]
    allocation = ["SLURM_JOB_ID=1", "SLURM_JOB_NODELIST=node1", "SLURM_TRES_PER_TASK=cpu=2,gres/gpu=1"]
    refused = subprocess.run(["env", *allocation, *command], capture_output=True, text=True, timeout=60)
    assert refused.returncode == 2
    assert "Use --gpus-per-node" in refused.stderr


def test_devices_that_the_nodes_cannot_share_evenly_are_refused(cluster, tmp_path):
    job = BatchJob(tmp_path, 2, "cluster.devices=3").finish("FAILED")
    assert "cluster.devices: is 3, and the allocation has 2 nodes" in job.log
