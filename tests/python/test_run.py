"""Whole jobs that succeed."""

import json
import os
import shutil
from statistics import mean

import pytest
import torch
from jobs import ROOT, Job, own_trainer
from transformers import AutoModelForCausalLM, AutoTokenizer

UPDATE = ["pause", "flush", "restore:skipped", "copy", "finalize"]
OPEN = ["verify", "continue_generation"]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_quickstart_learns_to_sort_and_leaves_a_model_that_sorts(tmp_path, device):
    job = Job(tmp_path, device=device).finish()
    rewards = job.metric("reward/mean")
    assert mean(rewards[:3]) < 0.2
    assert mean(rewards[-10:]) >= 0.7
    assert job.events("alarm") == []
    assert f"step {len(rewards)}/{len(rewards)}  reward {rewards[-1]:.3f}  rollout" in job.stdout

    assert job.phases(0) == ["wake", *UPDATE, "wake", *OPEN]
    for step in job.events("step"):
        assert job.phases(step["step"]) == ["sleep", "wake", *UPDATE, "wake", *OPEN]
        assert step["versions"] == [step["step"] - 1] * 2
    rows = (ROOT / "configs/quickstart/prompts.jsonl").read_text().count("\n")
    first_epoch = [row for step in job.events("step") for row in step["prompts"]][:rows]
    assert len(set(first_epoch)) == len(first_epoch)

    model = AutoModelForCausalLM.from_pretrained(job.run_dir / "model")
    tokenizer = AutoTokenizer.from_pretrained(job.run_dir / "model")
    prompts = [f"{number:04}" for number in range(17, 10000, 101)]
    tokens = tokenizer([f"{prompt}=" for prompt in prompts], return_tensors="pt").input_ids
    answers = tokenizer.batch_decode(
        model.generate(tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=4)[:, -4:]
    )
    right = [
        a == b
        for p, answer in zip(prompts, answers, strict=True)
        for a, b in zip(sorted(p), answer, strict=False)
    ]
    assert mean(right) > 0.65


def test_a_real_model_takes_two_steps(tmp_path):
    job = Job(tmp_path, "schedule.steps=2", file=ROOT / "examples/smollm2/job.yaml").finish()
    assert max(job.metric("logprob/mean_abs_diff")) < 1e-3
    assert job.phases(2) == UPDATE + OPEN
    before = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32)
    after = AutoModelForCausalLM.from_pretrained(job.run_dir / "model")
    assert 0 < (after.model.norm.weight - before.model.norm.weight).abs().max() < 1e-3


@pytest.mark.parametrize("config", ["{}", pytest.param("{quant_method: awq}", marks=pytest.mark.full)])
def test_an_empty_or_unknown_config_skips_finalize_and_generation_continues(tmp_path, config):
    overrides = f"model.quantization_config={config}", "cluster.offload=auto"
    job = Job(tmp_path, "schedule.steps=2", *overrides).finish()
    assert job.phases(1) == [*UPDATE[:-1], "finalize:skipped", *OPEN]
    assert job.metric("step") == [1, 2]


def test_four_devices_with_two_experts_and_two_prompts_all_commit_and_train_as_one_does(tmp_path):
    model = shutil.copytree(ROOT / "configs/quickstart/model", tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"num_experts": 2}))

    def weights(devices):
        (folder := tmp_path / str(devices)).mkdir()
        overrides = "schedule.steps=2", "rollout.prompts=2", "trainer={optimizer: sgd, learning_rate: 0.01}"
        job = Job(
            folder,
            f"cluster.devices={devices}",
            f"model={{path: {model}, dtype: float32}}",
            "engine={}",
            *overrides,
        ).finish()
        for worker in range(devices):
            assert job.phases(2, worker)[-1] == "continue_generation"
        assert min(job.metric("grad_norm")) > 0
        return AutoModelForCausalLM.from_pretrained(job.run_dir / "model").state_dict()

    torch.testing.assert_close(weights(4), weights(1), atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("device", "cluster"),
    [
        ("cpu", "devices: 3, placement: separate"),
        pytest.param(
            "cpu",
            "devices: 3, placement: separate, trainer_devices: 2, offload: always",
            marks=pytest.mark.full,
        ),
        pytest.param("cuda", "devices: 3, devices_per_gpu: 3, placement: separate", marks=pytest.mark.gpu),
        pytest.param("cuda", "devices: 2, devices_per_gpu: 2, offload: always", marks=pytest.mark.gpu),
    ],
)
def test_every_engine_follows_the_trainer_in_each_placement(tmp_path, device, cluster):
    job = Job(
        tmp_path, f"cluster={{device: {device}, {cluster}}}", "schedule.steps=3", "update.bucket_size=1MiB"
    ).finish()
    engines = range(1 if "trainer_devices" in cluster else 2)
    assert {row["worker"] for row in job.events("phase")} == set(engines)
    for worker in engines:
        assert [phase for phase in job.phases(3, worker) if phase not in ("sleep", "wake")] == UPDATE + OPEN
    assert max(job.metric("logprob/mean_abs_diff")) < 0.02


def test_the_ratio_is_about_one_at_another_temperature_and_top_p(tmp_path):
    overrides = "rollout.temperature=0.6", "rollout.top_p=0.9", "schedule.steps=3"
    job = Job(tmp_path, *overrides, file=ROOT / "examples/own_loop/job.yaml").finish()
    assert max(job.metric("logprob/mean_abs_diff")) < 0.02
    assert job.events("alarm") == []


def test_a_trainer_that_forgets_the_temperature_and_never_steps_sets_off_both_alarms(tmp_path):
    trainer = own_trainer(
        tmp_path,
        """
        job.attach(model)
        job.publish()
        for batch in job:
            assert batch.logprob_convention == "scaled_logits" and batch.temperature == 0.4
            logprobs = model(batch.tokens).logits[:, :-1].log_softmax(-1).gather(2, batch.tokens[:, 1:, None])
            difference = (logprobs[..., 0] - batch.logprobs[:, 1:])[batch.response_mask[:, 1:]]
            job.publish(metrics={"logprob/mean_abs_diff": difference.detach().abs().mean()})
        """,
    )
    job = Job(tmp_path, trainer, "rollout.temperature=0.4", "schedule.steps=2").finish()
    alarms = {(alarm["step"], alarm["kind"]) for alarm in job.events("alarm")}
    assert alarms == {(step, kind) for step in (1, 2) for kind in ("logprob_diff", "unchanged_weights")}
    assert job.stderr.count("differ from the engine's") == 1


def test_plain_named_tensors_are_probed_published_and_saved(tmp_path):
    trainer = own_trainer(
        tmp_path,
        """
        from safetensors.torch import load_file
        model.save_pretrained("start")
        tensors = load_file("start/model.safetensors")
        assert "model.layers.0.mlp.experts.7.up_proj.weight" in tensors
        tensors["lm_head.weight"] = tensors["lm_head.weight"].T.contiguous().T
        job.publish(tensors)
        for batch in job:
            tensors["model.norm.weight"] = tensors["model.norm.weight"] + 1
            job.publish(tensors.items())
        """,
    )
    job = Job(tmp_path, trainer, "schedule.steps=2").finish()
    assert job.metric("logprob/mean_abs_diff") == [None, None]
    assert AutoModelForCausalLM.from_pretrained(
        job.run_dir / "model"
    ).model.norm.weight.unique().tolist() == [3]


def test_junk_is_answered_and_the_job_goes_on_and_stray_processes_end_with_it(tmp_path):
    trainer = own_trainer(
        tmp_path,
        """
        import json, pickle, subprocess, zmq
        subprocess.Popen(["sleep", "600"], start_new_session=True)
        job.attach(model)
        job.publish()
        hello = {"protocol": 1, "incarnation": "x", "id": 1, "type": "hello"}
        for batch in job:
            for endpoint in os.environ["BATON_COORDINATOR"], os.environ["BATON_WORKER"]:
                assert os.stat(os.path.dirname(endpoint.removeprefix("ipc://"))).st_mode & 0o077 == 0
                with zmq.Context.instance().socket(zmq.DEALER) as socket:
                    socket.connect(endpoint)
                    for frame, code in [
                        (pickle.dumps({"a": 1}), "malformed"),
                        (json.dumps(hello | {"body": {"role": 5}}).encode(), "malformed"),
                        (json.dumps(hello | {"body": {"role": "trainer", "index": 0}}).encode(), "refused"),
                    ]:
                        socket.send(frame)
                        assert socket.recv_json()["body"]["code"] == code
            job.publish()
        print("sockets in", os.path.dirname(endpoint.removeprefix("ipc://")))
        """,
    )
    job = Job(tmp_path, trainer, "schedule.steps=2").finish()
    assert job.metric("step") == [1, 2]
    assert not os.path.exists(job.stdout.split("sockets in ")[1].splitlines()[0])  # noqa: PTH110
