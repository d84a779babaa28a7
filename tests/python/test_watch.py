"""Dashboards, read back with their own libraries. Weights & Biases runs offline."""

import json
import socket
import struct

import pytest
from jobs import HALT, QUICKSTART, Job, await_condition, baton
from watched_run import OFFLINE_WANDB, STEPS

from baton._logs import Tail
from baton._watch.dashboard import Dashboard
from baton._watch.follower import Follower


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")


def tensorboard_curve(run_dir, tag):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return [
        (each.step, each.value)
        for each in EventAccumulator(str(run_dir / "tensorboard")).Reload().Scalars(tag)
    ]


def wandb_records(file):
    """The file is a log of LevelDB: blocks of 32 KiB, and fragments with a checksum, a length and a kind."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, record = file.read_bytes(), 7, b""
    while at < len(data):
        at += -at % 32768 if -at % 32768 < 7 else 0
        _, length, kind = struct.unpack_from("<IHB", data, at)
        record += data[at + 7 : at + 7 + length]
        at += 7 + length
        if kind in (1, 4):
            yield Record.FromString(record)
            record = b""


def wandb_run(run_dir, index=0):
    file = sorted(run_dir.glob("wandb/offline-run-*/*.wandb"))[index]
    records = list(wandb_records(file))
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item}
        for record in records
        if record.HasField("history")
    ]
    (exit_code,) = [record.exit.exit_code for record in records if record.HasField("exit")]
    return file, rows, exit_code


def test_tensorboard_has_each_step_once_after_a_roll_back(watched_run):
    assert watched_run.metric("step") != list(range(1, STEPS + 1))
    curve = tensorboard_curve(watched_run.run_dir, "time/step_s")
    assert [step for step, _ in curve] == list(range(1, STEPS + 1))
    assert dict(curve) == pytest.approx(watched_run.counted("time/step_s"))
    evaluated = tensorboard_curve(watched_run.run_dir, "eval/held-out/reward/mean")
    assert [step for step, _ in evaluated] == [0, 3, 6]


def test_wandb_has_every_row_and_the_job_without_its_secrets(watched_run):
    file, rows, exit_code = wandb_run(watched_run.run_dir)
    logged = {row["step"]: row["time/step_s"] for row in rows if "time/step_s" in row}
    assert logged == watched_run.counted("time/step_s")
    assert {row["step"] for row in rows if "eval/held-out/pass@1" in row} == {0, 3, 6}
    assert exit_code == 0
    assert b"samples_per_prompt" in file.read_bytes()
    assert b"hunter2" not in file.read_bytes()


def test_prometheus_reads_a_running_job_on_loopback(watched_run):
    from prometheus_client.parser import text_string_to_metric_families

    values = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(watched_run.scraped)
        for sample in family.samples
    }
    assert values["baton_metric", "reward/mean"] in watched_run.metric("reward/mean")
    assert values["baton_step",] >= 3
    assert values["baton_phase_seconds_count", "finalize", "failed"] == 1
    assert values["baton_recoveries_total", "roll_back", "trainer"] == 1
    assert values["baton_gate_open", "0"] in (0, 1)
    assert watched_run.listeners == [("127.0.0.1", watched_run.port)]


def test_a_killed_job_is_no_success_and_a_resume_goes_on_in_the_same_dashboards(tmp_path):
    settings = "schedule.checkpoint_every=2", OFFLINE_WANDB, HALT
    first = Job(tmp_path, *settings)
    first.await_until(lambda: first.events("checkpoint") and len(first.events("step")) > 2)
    first.process.kill()
    first.process.communicate()
    await_condition(lambda: first.processes() == [])
    file, rows, exit_code = wandb_run(first.run_dir)
    assert exit_code == 1
    assert [row["step"] for row in rows] == first.metric("step")

    steps = first.metric("step")[-1] + 1
    second = Job(tmp_path, *settings, f"schedule.steps={steps}", "watch.tensorboard=true").finish()
    resumed_file, rows, exit_code = wandb_run(second.run_dir, 1)
    assert (resumed_file.name, exit_code) == (file.name, 0)
    assert [row["step"] for row in rows] == list(range(second.events("start")[1]["version"] + 1, steps + 1))
    assert dict(tensorboard_curve(second.run_dir, "time/step_s")) == pytest.approx(
        second.counted("time/step_s")
    )


def test_a_busy_port_is_refused_before_the_run_begins(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        job = Job(tmp_path, f"watch.prometheus_port={taken.getsockname()[1]}").finish(2)
    assert "watch.prometheus_port: [Errno 98] Address already in use" in job.stderr
    assert not (job.run_dir / "events.jsonl").exists()


def test_what_cannot_be_honoured_is_refused(tmp_path, monkeypatch):
    assert "'projekt'" in baton("check", QUICKSTART, "watch.wandb={projekt: a}", status=2).stderr
    assert "no steps to show" in baton("serve", QUICKSTART, "watch.tensorboard=true", status=2).stderr
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['tensorboard'] = None")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    assert "with its extra, [watch]" in baton("check", QUICKSTART, "watch.tensorboard=true", status=2).stderr


def test_a_log_that_is_replaced_is_read_from_its_start(tmp_path):
    (log := tmp_path / "events.jsonl").write_text('{"of": "a service"}\n')
    assert list((tail := Tail(log)).rows()) == [{"of": "a service"}]
    log.rename(tmp_path / "serve-events.jsonl")
    log.write_text('{"of": "the run that follows it"}\n')
    assert list(tail.rows()) == [{"of": "the run that follows it"}]


def test_a_dashboard_that_fails_is_named_and_the_others_go_on(tmp_path, capsys):
    class Steps(Dashboard, list):
        def show(self, step, *_, **__):
            self.append(step)

    class Full(Dashboard):
        def show(self, *_, **__):
            raise OSError("no space left")

    follower = Follower(tmp_path, {"watch.one": Full(), "watch.other": (steps := Steps())})
    (tmp_path / "metrics.jsonl").write_text('{"step": 1}\n{"step": 2}\n{"ste')
    follower.catch_up()
    assert steps == [1, 2]
    assert capsys.readouterr().err.count("watch.one has failed, and gets no more: no space left") == 1
