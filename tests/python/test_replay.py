"""Saved samples: their files, and training on them again."""

import dataclasses
import json
import resource
import signal
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from engine_rig import ints
from jobs import Job
from safetensors.torch import load_file

import baton
from baton import _messages as wire
from baton import retrain
from baton._channel import RequestError
from baton._task.saved_samples import save_samples

TASK = SimpleNamespace(
    job={"rollout": {"temperature": 0.7}, "eval": {"temperature": 0.1}},
    decode=lambda tokens, special: "é\n\u2028".join(map(str, tokens)),
)


def sample(number, response, versions):
    logprobs = np.where(ints(versions) < 0, 0, -np.random.default_rng(number).random(len(response)))
    return wire.Sample(
        number,
        number // 2,
        0,
        ints([1, 2]),
        ints(response),
        logprobs.astype(np.float32),
        ints(versions),
        "stop",
    )


SAMPLES = [sample(0, [3, 4, 5], [0, -1, 0]), *(sample(number, [number], [0]) for number in range(1, 8))]
GROUPS = [
    wire.ScoredGroup(SAMPLES[0:2], wire.Scores([1 / 3, 0])),
    wire.ScoredGroup(SAMPLES[2:4], wire.Scores([0, 0], ["error", "timeout"])),
    wire.ScoredGroup(SAMPLES[4:6], wire.Scores([0, -2.0], ["none", "scored"])),
    wire.ScoredGroup(SAMPLES[6:8], wire.Scores([1, 2])),
]
TRAINED = [
    wire.Group(SAMPLES[0:2], [1 / 3, 0]),
    wire.Group(SAMPLES[5:6], [-2]),
    wire.Group(SAMPLES[6:], [1, 2]),
]


@pytest.fixture
def run(tmp_path):
    """Went back from step 3 to step 1, took step 2 again, and was killed."""
    for step in (1, 2, 3):
        save_samples(TASK, wire.SaveSamples(str(step_file(tmp_path, step)), step, GROUPS))
    events = "".join(json.dumps({"event": "step", "step": step}) + "\n" for step in (1, 2, 3, 2))
    (tmp_path / "events.jsonl").write_text(events + '{"event": "checkpoint", "step": 3}\n{"event": "st')
    return tmp_path


def step_file(run, step):
    return run / "samples" / f"step-{step}.jsonl"


def lines_of(file):
    return [json.loads(line) for line in file.read_bytes().splitlines()]


def as_lists(batch):
    return [value.tolist() if torch.is_tensor(value) else value for value in dataclasses.astuple(batch)]


def test_each_line_is_one_sample_with_its_text_and_no_reward_unless_it_was_scored(run):
    lines = lines_of(step_file(run, 1))
    assert [line["reward"] for line in lines] == [1 / 3, 0, None, None, None, -2, 1, 2]
    assert [line["outcome"] for line in lines[1:5]] == ["scored", "error", "timeout", "none"]
    assert [(line["id"], line["row"], line["group"]) for line in lines] == [
        (n, n // 2, n // 2) for n in range(8)
    ]
    assert (lines[0]["prompt"], lines[0]["response"]) == ("1é\n\u20282", "3é\n\u20284é\n\u20285")


def test_an_evaluation_is_saved_with_its_own_temperature(tmp_path):
    save_samples(TASK, wire.SaveSamples(str(tmp_path / "eval.jsonl"), 0, GROUPS, eval_set=0))
    assert {line["temperature"] for line in lines_of(tmp_path / "eval.jsonl")} == {0.1}


def test_a_write_that_fails_half_way_names_the_file_and_leaves_the_old_one(run):
    file, limits = step_file(run, 1), resource.getrlimit(resource.RLIMIT_FSIZE)
    before = file.read_bytes()
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(RequestError, match=f"cannot write {file}: File too large"):
            save_samples(TASK, wire.SaveSamples(str(file), 1, GROUPS[:2]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert file.read_bytes() == before
    assert len(list(file.parent.iterdir())) == 3


@pytest.mark.parametrize(("rank", "ranks"), [(0, 1), (0, 2), (1, 2), (3, 4)])
def test_a_rank_gets_its_batches_of_the_committed_steps_exactly(run, rank, ranks):
    sent = [wire.Batch(step, TRAINED[rank::ranks], 0.7, "scaled_logits") for step in (1, 2)]
    expected = [as_lists(baton.Batch._from_message(message, "cpu")) for message in sent]
    assert [as_lists(batch) for batch in baton.replay(run, rank=rank, ranks=ranks)] == expected


@pytest.mark.parametrize("back", [{"event": "start"}, {"event": "recovery", "action": "roll_back"}])
def test_steps_that_the_run_has_gone_back_on_are_not_replayed(run, back):
    events = [{"event": "step", "step": 3}, back | {"version": 1}, {"event": "phase", "version": 2}]
    (run / "events.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    assert [batch.step for batch in baton.replay(run)] == [1]


def test_a_file_saved_by_an_editor_gives_the_same_batch(run):
    (clean,) = baton.replay(run, first_step=2)
    file = step_file(run, 2)
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert [as_lists(batch) for batch in baton.replay(run, first_step=2)] == [as_lists(clean)]


@pytest.mark.parametrize(
    ("damage", "text"),
    [
        (lambda data: data[:-20], ":8 is damaged"),
        (lambda data: data.split(b"\n", 1)[1], "has 7 samples, and 8 were written"),
        (lambda data: b"", "it is empty"),
        (lambda data: b"".join(data.splitlines(keepends=True)[::-1]), "out of order"),
        (lambda data: data.replace("é".encode(), b"\xe9"), ":1 is damaged"),
        (lambda data: data.replace(b'"step":2', b'"step":1'), "is of step 1"),
        (lambda data: data.replace(b"[3,4,5]", b"[3,4]"), ":1 is damaged: .* one log-probability"),
        (lambda data: data.replace(b"[3,4,5]", b"[3,4,-5]"), "token id is out of range"),
        (lambda data: data.replace(b"[0,-1,0]", b"[0,-1,2]"), "version is outside -1 to 1"),
        (lambda data: data.replace(b'"reward":-2.0', b'"reward":null'), ":6 .* the reward is null"),
    ],
)
def test_a_damaged_file_is_named_with_the_cause(run, damage, text):
    file = step_file(run, 2)
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(ValueError, match=f"{file}.*{text}"):
        list(baton.replay(run))


def test_what_cannot_be_replayed_is_refused_before_the_first_batch(run):
    step_file(run, 2).unlink()
    for folder, options, text in [
        (run, {}, r"step-2\.jsonl is missing.*rollout\.save_samples"),
        (run, {"last_step": 3}, "has 1 to 2"),
        (run, {"rank": 1}, "no rank 1"),
        (run / "samples", {}, r"cannot read .*events\.jsonl"),
    ]:
        with pytest.raises(ValueError, match=text):
            baton.replay(folder, **options)


@pytest.mark.parametrize(
    ("job", "output", "text"),
    [
        (None, "samples", "exists already"),
        (None, "new", "cannot read"),
        ("trainer: {", "new", "resolved.yaml is damaged"),
        ("{trainer: {command: [python]}, cluster: {}}", "new", "a trainer of its own"),
        ("{trainer: {accumulation: 1}, cluster: {devices: 2, placement: colocated}}", "new", "on 2 ranks"),
    ],
)
def test_the_command_refuses_what_it_cannot_repeat(run, capsys, job, output, text):
    if job is not None:
        (run / "resolved.yaml").write_text(job)
    with pytest.raises(SystemExit, match="2"):
        retrain.main([str(run), str(run / output)])
    assert text in capsys.readouterr().err


def test_retraining_on_an_asynchronous_runs_samples_gives_its_weights_bit_for_bit(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    settings = (
        "schedule={steps: 6, max_staleness: 2}",
        "cluster={devices: 2, placement: separate, device: cpu}",
    )
    job = Job(tmp_path, *settings).finish()
    assert max(job.metric("off_policy/share")) > 0
    first = lines_of(step_file(job.run_dir, 1))[0]
    assert first["prompt"].endswith("=")

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        retrain.main([str(job.run_dir), str(tmp_path / "again")])
    finally:
        torch.set_num_threads(threads)
    losses = [json.loads(line)["loss"] for line in capsys.readouterr().out.splitlines()]
    # The coordinator's JSON parser may miss a double's last bit.
    assert losses == pytest.approx(job.metric("loss"), rel=1e-15, abs=0)
    again, original = (
        load_file(folder / "model.safetensors") for folder in (tmp_path / "again", job.run_dir / "model")
    )
    torch.testing.assert_close(again, original, rtol=0, atol=0)
