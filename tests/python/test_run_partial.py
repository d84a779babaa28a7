"""Partial rollouts in whole jobs, on a model whose answers are as long as their prompts say."""

import json

import countdown
import pytest
from jobs import Job
from servers import NO_COMPILER, interpreter_of

SHORT, LONG, PROMPTS, SAMPLES, STEPS, STALENESS = 6, 300, 8, 2, 12, 2
LENGTHS = [LONG if row % 32 == 0 else SHORT for row in range(PROMPTS * STEPS)]
SHADOW = "update.mode=shadow"

# An answer that was cut and scored all the same would raise.
REWARD = """
def score(sample):
    counts = [int(word[:-1]) for word in sample.response.split()]
    assert counts == list(range(sample.label - 1, 0, -1))
    return sample.response.count("a") / sample.label
"""


@pytest.fixture(scope="module")
def job_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("countdown")
    # vLLM has no CPU kernel for smaller heads.
    countdown.write_model(folder / "model", LONG, head_size=32)
    countdown.write_prompts(folder / "prompts.jsonl", LENGTHS)
    countdown.write_prompts(folder / "held.jsonl", [2, 2, 3])
    (folder / "reward.py").write_text(REWARD)
    settings = {
        "model": {"path": "model", "dtype": "float32"},
        "data": {"path": "prompts.jsonl", "shuffle": False},
        "reward": {"function": "reward.py:score"},
        "rollout": {"prompts": PROMPTS, "samples_per_prompt": SAMPLES, "max_new_tokens": LONG + 1},
        "schedule": {"steps": STEPS, "max_staleness": STALENESS},
        "eval": {"sets": [{"name": "held", "path": "held.jsonl"}], "every": 5, "samples_per_prompt": 4},
        "trainer": {"learning_rate": 1e-5},
    }
    settings["eval"]["pass_reward"] = 0.5
    (folder / "job.yaml").write_text(json.dumps(settings))
    return folder / "job.yaml"


def rows_of(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


@pytest.mark.parametrize(
    "overrides",
    [
        pytest.param(["cluster.offload=always"], id="taking turns"),
        pytest.param(["cluster.devices=2", "cluster.placement=separate"], id="separate"),
        pytest.param(["cluster.devices=2", "cluster.placement=separate", SHADOW], id="shadow"),
        pytest.param(
            ["cluster={device: cuda, devices: 2, devices_per_gpu: 2, placement: separate}", SHADOW],
            id="shadow on a GPU",
            marks=pytest.mark.gpu,
        ),
        pytest.param(
            [
                "cluster.devices=3",
                "cluster.placement=separate",
                "cluster.trainer_devices=1",
                "engine.parallel.tp=2",
            ],
            id="sharded",
            marks=pytest.mark.full,
        ),
        pytest.param(
            ["cluster.device=cuda", "cluster.offload=always"],
            id="taking turns on a GPU",
            marks=pytest.mark.gpu,
        ),
        pytest.param(
            ["cluster={device: cuda, devices: 2, devices_per_gpu: 2, placement: separate}"],
            id="separate on a GPU",
            marks=pytest.mark.gpu,
        ),
    ],
)
def test_long_answers_carry_over_and_are_trained_whole_within_the_bound(tmp_path, job_file, overrides):
    job = Job(tmp_path, *overrides, file=job_file).finish()
    assert_partial_rollouts(job)
    if SHADOW in overrides:
        assert job.phases(3) == ["restore:skipped", "copy", "finalize", "verify", "continue_generation"]
        assert [row["version"] for row in job.events("swap")] == list(range(STEPS + 1))
        assert any(row["recomputed_tokens"] for row in job.events("swap"))


@pytest.mark.engines
@pytest.mark.parametrize(("kind", "options"), [("vllm", {"enforce_eager": True}), ("sglang", {})])
def test_long_answers_carry_over_on_a_live_server(tmp_path, job_file, monkeypatch, kind, options):
    for name, value in NO_COMPILER.items():
        monkeypatch.setenv(name, value)
    engine = json.dumps({"kind": kind, "python": interpreter_of(kind), "options": options, "max_batch": 32})
    separate = ["cluster.devices=2", "cluster.placement=separate"]
    assert_partial_rollouts(Job(tmp_path, f"engine={engine}", *separate, file=job_file).finish())


def assert_partial_rollouts(job):
    samples = [
        row for step in range(STEPS) for row in rows_of(job.run_dir / f"samples/step-{step + 1}.jsonl")
    ]

    assert sorted(sample["id"] for sample in samples) == list(range(len(LENGTHS) * SAMPLES))
    for sample in samples:
        assert (sample["outcome"], sample["finish"]) == ("scored", "stop")
        assert len(sample["logprobs"]) == len(sample["versions"]) == LENGTHS[sample["row"]]
        assert sample["versions"] == sorted(sample["versions"])
        assert (
            sample["step"] - 1 - STALENESS <= sample["versions"][0] <= sample["versions"][-1] < sample["step"]
        )
    assert any(len(set(sample["versions"])) > 1 for sample in samples if LENGTHS[sample["row"]] == LONG)
    assert 0 < max(job.metric("rollout/staleness_max")) <= STALENESS
    assert job.events("alarm") == []

    results = rows_of(job.run_dir / "eval.jsonl")
    assert [row["version"] for row in results] == [0, 5, 10, STEPS]
    for result in results:
        held = rows_of(job.run_dir / f"samples/eval-{result['version']}-held-0.jsonl")
        assert {version for sample in held for version in sample["versions"]} == {result["version"]}
        assert result["pass@1"] == pytest.approx(sum(sample["reward"] >= 0.5 for sample in held) / 12)
        assert result["pass@4"] == pytest.approx(
            len({each["row"] for each in held if each["reward"] >= 0.5}) / 3
        )


@pytest.mark.full
def test_an_evaluation_changes_no_bit_of_a_plain_run(tmp_path, job_file):
    plain = ["schedule.max_staleness=0", "schedule.steps=2", "cluster.devices=2", "data.shuffle=true"]
    runs = []
    for name, every in (("often", 1), ("seldom", 50)):
        (tmp_path / name).mkdir()
        runs.append(Job(tmp_path / name, *plain, f"eval.every={every}", file=job_file).finish().run_dir)
    for file in ("samples/step-2.jsonl", "model/model.safetensors"):
        assert (runs[0] / file).read_bytes() == (runs[1] / file).read_bytes()
