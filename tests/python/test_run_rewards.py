"""Real jobs on the data, rewards and rollout functions that users bring."""

import json
import shutil
import textwrap
from itertools import pairwise
from statistics import mean

import pyarrow
import pyarrow.parquet
import pytest
import yaml
from jobs import QUICKSTART, ROOT, Job, own_trainer

full = pytest.mark.full
MODEL = QUICKSTART.with_suffix("") / "model"
A, B, AB = 0, 1, 2
QUESTIONS = [(f"{number:04d}", "".join(sorted(f"{number:04d}"))) for number in range(7, 9999, 313)]

RECORDING_LOOP = """
    import json
    job.attach(model)
    job.publish()
    for batch in job:
        fields = "tokens", "attention_mask", "response_mask", "rewards", "groups", "rows"
        with open(f"batch-{batch.step}.json", "w") as file:
            json.dump({name: getattr(batch, name).tolist() for name in fields}, file)
        job.publish()
"""


def write(file, text):
    file.write_text(textwrap.dedent(text))


def read_lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def write_lines(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))


def saved_samples(job, step):
    return read_lines(job.run_dir / f"samples/step-{step}.jsonl")


def model_with(folder, **words):
    """The quickstart's model, with other words for some ids."""
    model = shutil.copytree(MODEL, folder / "model")
    tokenizer = json.loads((model / "tokenizer.json").read_text())
    kept = {word: id for word, id in tokenizer["model"]["vocab"].items() if id not in words.values()}
    tokenizer["model"] |= {"vocab": kept | words, "merges": [["a", "b"]] if "ab" in words else []}
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    (model / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content }}{% endfor %}=")
    return model


def run(folder, *overrides, **sections):
    job = {"model": {"path": str(MODEL)}, "schedule": {"steps": 2}} | sections
    job["rollout"] = {"prompts": 4, "samples_per_prompt": 4, "max_new_tokens": 4} | job.get("rollout", {})
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    return Job(folder, *overrides, file=folder / "job.yaml")


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    """One step of tool calls with the words a, b, ab. Row 0's rewards are bad, and one of row 1's spins."""
    folder = tmp_path_factory.mktemp("troubled")
    write_lines(folder / "prompts.jsonl", [{"prompt": "34=", "label": ""}] * 4)
    write(
        folder / "user.py",
        """
        import os, signal
        from pathlib import Path

        async def rollout(episode):
            turn = await episode.generate(max_new_tokens=40)
            episode.append("ab")
            last = await episode.generate(max_new_tokens=1)
            episode.metadata["turns"] = [turn.tokens, last.tokens]

        def score(sample):
            with open("calls.jsonl", "a") as file:
                print([os.getpid(), sample.row, sample.metadata["turns"]], file=file)
            count = Path("calls.jsonl").read_text().count(f", {sample.row}, [[")
            if (sample.row, count) == (1, 2):
                signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
                while True: pass
            return [1, None, float("nan"), -1][count - 1] if sample.row == 0 and count <= 4 else 0
        """,
    )
    job = run(
        folder,
        own_trainer(folder, RECORDING_LOOP),
        model={"path": str(model_with(folder, a=A, b=B, ab=AB))},
        data={"path": "prompts.jsonl"},
        reward={"function": "user.py:score", "timeout": "2s"},
        rollout={"function": "user.py:rollout", "samples_per_prompt": 64, "max_new_tokens": 48},
        schedule={"steps": 1},
    ).finish()
    return job, json.loads((folder / "batch-1.json").read_text()), read_lines(folder / "calls.jsonl")


def test_the_trainer_gets_the_sampled_ids_and_the_tools_tokens_masked(troubled):
    _, batch, calls = troubled
    turns = {(*first, AB, *last): len(first) for _, _, (first, last) in calls}
    pairs = 0
    for tokens, present, trained in zip(
        batch["tokens"], batch["attention_mask"], batch["response_mask"], strict=True
    ):
        response = tuple(tokens[3 : sum(present)])
        assert trained[: sum(present)] == [False] * 3 + [True] * turns[response] + [False, True]
        pairs += (A, B) in pairwise(response)
    assert pairs > 0


def test_a_reward_that_spins_deaf_to_signals_is_replaced_and_counted(troubled):
    job, batch, calls = troubled
    assert job.metric("reward/timeout") == [1]
    assert len({pid for pid, _, _ in calls}) == 2
    assert [batch["rows"].count(row) for row in (1, 2, 3)] == [63, 64, 64]


def test_none_and_nan_leave_their_group_and_are_counted_apart_from_zero(troubled):
    job, batch, _ = troubled
    rewards = [reward for reward, row in zip(batch["rewards"], batch["rows"], strict=True) if row == 0]
    assert rewards == [1, -1] + [0] * 60
    assert [job.metric(f"reward/{name}") for name in ("none", "not_finite", "error")] == [[1], [1], [0]]
    outcomes = [sample["outcome"] for sample in saved_samples(job, 1) if sample["row"] == 0]
    assert outcomes[:5] == ["scored", "none", "not_finite", "scored", "scored"]


@full
@pytest.mark.parametrize(
    ("keyword", "wait", "processes"),
    [("async def", "await asyncio.sleep(60)", 1), ("def", "time.sleep(60)", 8)],
)
def test_a_full_batch_does_not_wait_for_the_rewards_of_surplus_groups(tmp_path, keyword, wait, processes):
    write_lines(tmp_path / "prompts.jsonl", [{"prompt": "12=", "label": row in (1, 4)} for row in range(40)])
    write(
        tmp_path / "judge.py",
        f"""
        import asyncio, time
        from pathlib import Path
        {keyword} score(sample):
            if sample.label:
                Path("began").touch()
                {wait}
                Path("ended").touch()
            while not Path("began").exists():
                {wait.replace("60", "0.01")}
            return len(sample.response)
        """,
    )
    job = run(
        tmp_path,
        data={"path": "prompts.jsonl", "shuffle": False},
        reward={"function": "judge.py:score", "timeout": "100s", "processes": processes},
        rollout={"oversample": 2, "samples_per_prompt": 2},
    ).finish()
    first, second = (event["prompts"] for event in job.events("step"))
    assert sorted(first) == [0, 2, 3, 5]
    assert len(second) == 4
    assert not (tmp_path / "ended").exists()


@full
def test_verls_parquet_and_reward_need_only_a_job_file(tmp_path):
    rows = [
        {"data_source": "digits/sort", "prompt": [{"role": "user", "content": question}], "ability": "math"}
        | {
            "reward_model": {"style": "rule", "ground_truth": truth},
            "extra_info": {"split": "train", "index": row},
        }
        for row, (question, truth) in enumerate(QUESTIONS)
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "train.parquet")
    write(
        tmp_path / "my_reward.py",
        """
        def compute_score(data_source, solution_str, ground_truth, extra_info=None):
            if data_source != "digits/sort":
                raise NotImplementedError(data_source)
            right = sum(digit in solution_str for digit in ground_truth)
            return {"score": right / 4, "index": extra_info["index"], "pred": solution_str}
        """,
    )
    job = run(
        tmp_path,
        model={"path": str(model_with(tmp_path))},
        data={"path": "train.parquet", "label_key": "reward_model.ground_truth"},
        reward={"function": "my_reward.py:compute_score"},
    ).finish()
    assert_digits_were_counted(job)
    assert job.metric("reward/of/index") == [mean(event["prompts"]) for event in job.events("step")]


@full
def test_slimes_jsonl_and_reward_need_only_a_job_file(tmp_path):
    rows = [
        {"prompt": [{"role": "user", "content": question}], "label": truth, "metadata": {"rm_type": "digits"}}
        for question, truth in QUESTIONS
    ]
    write_lines(tmp_path / "train.jsonl", rows)
    write(
        tmp_path / "my_rm.py",
        """
        from slime.utils.types import Sample

        async def custom_rm(args, sample: Sample, **kwargs) -> float:
            if not isinstance(sample, Sample) or sample.metadata["rm_type"] != "digits":
                raise TypeError(sample)
            return sum(digit in sample.response for digit in sample.label) / args.digits
        """,
    )
    job = run(
        tmp_path,
        model={"path": str(model_with(tmp_path))},
        data={"path": "train.jsonl"},
        reward={"function": "my_rm.py:custom_rm", "options": {"digits": 4}},
    ).finish()
    assert_digits_were_counted(job)


def assert_digits_were_counted(job):
    for step, reported in enumerate(job.metric("reward/mean"), start=1):
        samples = saved_samples(job, step)
        expected = [mean(digit in one["response"] for digit in QUESTIONS[one["row"]][1]) for one in samples]
        assert [one["reward"] for one in samples] == expected
        assert [one["prompt"] for one in samples] == [QUESTIONS[one["row"]][0] + "=" for one in samples]
        assert reported == pytest.approx(mean(expected))
        assert reported > 0
    assert step == 2


@full
def test_equal_rewards_keeps_such_groups_out_of_every_step(tmp_path):
    write_lines(tmp_path / "prompts.jsonl", [{"prompt": "12=", "label": row % 2} for row in range(40)])
    write(tmp_path / "user.py", "def score(sample): return sample.label * hash(sample.response_tokens) % 997")
    job = run(
        tmp_path,
        data={"path": "prompts.jsonl", "shuffle": False},
        reward={"function": "user.py:score"},
        rollout={"filter": "equal_rewards"},
    ).finish()
    assert [sorted(event["prompts"]) for event in job.events("step")] == [[1, 3, 5, 7], [9, 11, 13, 15]]
    assert job.metric("rollout/filtered") == [4, 4]


@full
def test_the_tools_example_learns_to_use_its_calculator(tmp_path):
    job = Job(tmp_path, file=ROOT / "examples/tools/job.yaml").finish()
    for name in "reward/of/right_digits", "reward/of/used_the_tool":
        assert job.metric(name)[0] < 0.25
        assert mean(job.metric(name)[-10:]) > 0.8


@full
def test_episodes_stay_whole_across_updates_evaluations_a_lost_task_and_a_resume(tmp_path):
    example = ROOT / "examples/tools"
    write(
        tmp_path / "user.py",
        """
        import asyncio
        async def rollout(episode):
            turns = []
            for number in range(3):
                turns.append((await episode.generate(max_new_tokens=5)).tokens)
                await asyncio.sleep(0.3 * (episode.row % 5 == 0))
                episode.append([number])
            episode.metadata["response"] = [token for n, turn in enumerate(turns) for token in (*turn, n)]
        def score(sample):
            assert list(sample.response_tokens) == sample.metadata["response"]
            return sample.response.count("7")
        """,
    )
    sections = {
        "data": {"path": str(example / "prompts.jsonl")},
        "reward": {"function": "user.py:score"},
        "rollout": {"function": "user.py:rollout", "max_new_tokens": 20},
        "schedule": {"steps": 5, "max_staleness": 2},
        "cluster": {"devices": 2, "placement": "separate"},
        "eval": {"sets": [{"name": "held", "path": f"{example}/prompts.jsonl@[0:4]"}], "every": 3},
    }
    crash = "faults=[{at: train, role: task, version: 2, action: crash}]"
    assert len(run(tmp_path, crash, **sections).finish(recovers=True).restarts()) == 1
    job = run(tmp_path, "schedule.steps=8", **sections).finish(recovers=True)
    assert job.metric("reward/error") == [0] * 8
    assert 0 < max(job.metric("rollout/staleness_max")) <= 2
    rows = [row for event in job.events("step") for row in event["prompts"]]
    assert len(set(rows)) == len(rows) == 32
    for one in (one for step in range(1, 9) for one in saved_samples(job, step)):
        pairs = zip(one["response_tokens"], one["versions"], strict=True)
        assert [token for token, version in pairs if version < 0] == [0, 1, 2]
    assert {row["reward/unscored"] for row in read_lines(job.run_dir / "eval.jsonl")} == {0}
