"""The examples that are a `baton serve` job's trainer.command."""

import json
import re
from statistics import mean

import pytest
from jobs import ROOT, Job
from serving import MODEL

import baton

# The best answer that ignores the prompt earns 0.26.
LEARNT = 0.4


@pytest.mark.parametrize("steps", [3, pytest.param(300, marks=pytest.mark.full)])
def test_the_hand_written_loop(tmp_path, steps):
    folder = ROOT / "examples/serve_loop"
    trainer = f"trainer={{command: [python, loop.py, '{steps}'], working_directory: {folder}}}"
    job = Job(tmp_path, trainer, file=folder / "job.yaml", command="serve").finish()
    rows = re.findall(r"^step \d+ reward (\S+) mismatch (\S+)$", job.stdout, re.MULTILINE)
    rewards, mismatches = ([float(value) for value in column] for column in zip(*rows, strict=True))
    assert len(rewards) == steps
    assert max(mismatches) < 0.05
    assert len({row["digest"] for row in job.events("update")}) == steps + 1
    assert job.phases(1)[:2] == ["sleep", "wake"]
    if steps == 300:
        assert mean(rewards[-10:]) > LEARNT


@pytest.mark.parametrize("steps", [3, pytest.param(300, marks=pytest.mark.full)])
def test_trl(tmp_path, monkeypatch, steps):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    job = Job(
        tmp_path, f"schedule.steps={steps}", file=ROOT / "examples/trl/job.yaml", command="serve"
    ).finish()
    assert [row["versions"] for row in job.events("samples")] == [[step, step] for step in range(steps)]
    assert len({row["digest"] for row in job.events("update")}) == steps + 1
    trained = baton.load_model(str(job.run_dir / "trl"))
    assert not trained.lm_head.weight.equal(baton.load_model(str(MODEL)).lm_head.weight)
    history = json.loads((job.run_dir / "trl/trainer_state.json").read_text())["log_history"]
    rewards = [row["reward"] for row in history if "reward" in row]
    assert len(rewards) == steps
    if steps == 300:
        assert mean(rewards[:10]) < 0.2 < LEARNT < mean(rewards[-10:])
