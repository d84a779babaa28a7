"""`baton check`, and bad input to `baton run`. The job file's own rules are in tests/job."""

import json
import shutil
import subprocess

import pytest
import yaml
from jobs import PROGRAMS, QUICKSTART, ROOT, Job

full = pytest.mark.full


def test_check_prints_the_resolved_job_and_writes_nothing(tmp_path):
    job = Job(tmp_path, "trainer.learning_rate=1e-6", command="check").finish()
    resolved = yaml.safe_load(job.stdout)
    assert float(resolved["trainer"]["learning_rate"]) == 1e-6
    assert resolved["update"]["timeout"] == "60s"
    assert "# update: copy, finalize, coverage, digest, probe" in job.stdout
    assert list(tmp_path.iterdir()) == []


def test_a_service_is_checked_by_its_own_rules(tmp_path):
    file = ROOT / "examples/trl/job.yaml"
    assert "reward.function" in Job(tmp_path, file=file, command="check").finish(2).stderr
    job = Job(tmp_path, "--serve", file=file, command="check").finish()
    assert yaml.safe_load(job.stdout)["rollout"]["prompts"] == 16
    job = Job(tmp_path, "--serve", "schedule.max_staleness=1", file=file, command="check").finish(2)
    assert "a service leaves the schedule to its trainer" in job.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("right", "wrong", "advice"),
    [
        ("learning_rate:", "learning_rat:", "learning_rate"),
        ("rewards.py:score", "rewards.py:scor", "score"),
        ("prompt_key: prompt", "prompt_key: question", "prompt"),
        ("learning_rate: 3e-4\n  beta1: 0.5", "command: [python, lop.py]", "there is no lop.py"),
        pytest.param("learning_rate: 3e-4\n  beta1: 0.5", "command: [pyhton]", "not a program", marks=full),
        ("prompts.jsonl", "prompt.jsonl", "prompts.jsonl"),
    ],
)
def test_a_fault_in_the_file_gives_its_line_and_advice_before_anything_runs(tmp_path, right, wrong, advice):
    shutil.copytree(QUICKSTART.with_suffix(""), tmp_path / "quickstart")
    text = QUICKSTART.read_text().replace(right, wrong)
    (file := tmp_path / "job.yaml").write_text(text)
    job = Job(tmp_path, file=file).finish(2)
    line = text[: text.index(wrong)].count("\n") + 1
    assert f"job.yaml:{line}: " in job.stderr
    assert advice in job.stderr.replace(wrong, "")
    assert not job.run_dir.exists()


def test_a_model_without_weights_is_never_silently_random(tmp_path):
    shutil.copytree(QUICKSTART.with_suffix("") / "model", tmp_path / "model")
    config = json.loads((tmp_path / "model/config.json").read_text())
    del config["baton_random_init"]
    (tmp_path / "model/config.json").write_text(json.dumps(config))
    assert "model.path" in Job(tmp_path, "model.path=model").finish(2).stderr


def test_a_layout_that_needs_finalize_is_refused_under_a_config_that_skips_it(tmp_path):
    error = (
        Job(tmp_path, "model.quantization_config={}", "engine.moe_layout=blocked", command="check")
        .finish(2)
        .stderr
    )
    assert "engine.moe_layout: the blocked layout needs finalize" in error


@pytest.mark.parametrize("arguments", [[], ["run"], ["walk", "job.yaml"], ["run", "absent.yaml"]])
def test_bad_usage_exits_with_two(tmp_path, arguments):
    assert subprocess.run([PROGRAMS / "baton", *arguments], cwd=tmp_path, capture_output=True).returncode == 2


@full
def test_check_says_what_is_quantized_and_how_an_engine_is_cut(tmp_path):
    fp8 = "model.quantization_config={quant_method: fp8, weight_block_size: [128, 128]}"
    sizes = "engine={parallel: {ep: 2, mlp_tp: 2}}"
    job = Job(tmp_path, fp8, sizes, "cluster.devices=4", command="check").finish()
    assert yaml.safe_load(job.stdout)["engine"]["parallel"]["ranks"] == 2
    assert "in 56 tensors to FP8 e4m3, in blocks of 128 x 128: self_attn.{q_proj, " in job.stdout
    assert "# engines: 2 of 2 ranks, ep 2 (linear), mlp_tp 2\n# mlp_tp cuts nothing" in job.stdout
    assert "# update: copy, coverage, digest, probe" in job.stdout
