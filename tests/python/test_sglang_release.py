"""SGLang itself: live on a CPU, and as the reader of what only a GPU could run."""

import json
import os
import subprocess

import numpy as np
import pytest
import torch
import yaml
from jobs import ROOT, Job
from servers import interpreter_of
from sglang_rigs import launched
from tiny_models import save_tiny_model
from worker_rig import samples

from baton import _messages as wire

pytestmark = pytest.mark.engines

END = 7
# sglang_test.cpp keeps this true to the worker.
SCRIPT = (ROOT / "tests/worker/sglang_on_gpus.txt").read_text().splitlines()
ARGUMENTS = [line.strip() for line in SCRIPT if line.startswith("  --")]
REQUESTS = [line.split(maxsplit=2)[1:] for line in SCRIPT if line.startswith("  POST") and "{" in line]


@pytest.fixture(scope="module")
def read():
    command = [interpreter_of("sglang"), "-P", ROOT / "tests/engines/sglang_reader.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | {"SGLANG_USE_CPU_ENGINE": "1"}, **pipes) as reader:

        def ask(*question):
            print(json.dumps(question), file=reader.stdin, flush=True)
            return json.loads(reader.stdout.readline())

        yield ask


def test_it_parses_the_command_line_for_gpus(read):
    meant = {"tp_size": 2, "ep_size": 2, "enable_memory_saver": True, "max_total_tokens": 65536}
    meant |= {"host": "127.0.0.1", "load_format": "dummy", "max_running_requests": 64}
    assert read("arguments", ARGUMENTS, list(meant)) == meant


def test_it_knows_every_field_of_the_requests_for_gpus(read):
    assert len(REQUESTS) > 8
    for route, body in REQUESTS:
        assert read("request", route, json.loads(body)) == []


def test_its_unpickler_opens_the_buffer_by_cuda_ipc_and_finds_each_tensor(read):
    first, second = json.loads(dict(REQUESTS)["/update_weights_from_tensor"])["serialized_named_tensors"]
    assert first == second
    bucket = read("bucket", first, ["ffff", "0a1b"])
    meant = {
        "tensor_cls": torch.Tensor,
        "tensor_size": (5 << 30,),
        "tensor_stride": (1,),
        "tensor_offset": 0,
        "storage_cls": torch.storage.TypedStorage,
        "dtype": torch.uint8,
        "storage_device": 1,
        "storage_handle": bytes(63) + b"\xff",
        "storage_size_bytes": 5 << 30,
        "storage_offset_bytes": 0,
        "requires_grad": False,
        "ref_counter_handle": b"/baton-no-counter",
        "ref_counter_offset": 0,
        "event_handle": b"",
        "event_sync_required": False,
    }
    assert bucket["opened"] == {name: repr(value) for name, value in meant.items()}
    assert bucket["tensors"] == {
        "up.weight_packed": ["torch.int32", [4, 2], 256],
        "up.weight_scale": ["torch.bfloat16", [4, 1], 4 << 30],
    }


def test_it_accepts_the_options_and_the_quantization_of_the_jobs_for_eight_gpus(read):
    bf16, int4 = (
        yaml.safe_load((ROOT / f"configs/qwen3-30b-a3b-{name}.yaml").read_text())
        for name in ("sglang", "int4-sglang")
    )
    options = bf16["engine"]["options"] | int4["engine"].get("options", {})
    flags = [f"--{name.replace('_', '-')}={value}".removesuffix("=True") for name, value in options.items()]
    assert read("arguments", ARGUMENTS + flags, list(options)) == options

    plain = ["lm_head", *(f"model.layers.0.{name}" for name in ("self_attn.qkv_proj", "mlp.gate"))]
    modules = [*plain, "model.layers.0.mlp.experts.0.gate_proj"]
    assert read("quantization", int4["model"]["quantization_config"], modules) == plain


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    """Its head is tied to its embedding, and it has an end token of its own."""
    folder = save_tiny_model(tmp_path_factory.mktemp("model"), "llama", eos_token_id=END)
    with launched(folder, None, "tensor") as rig:
        assert rig.update() is None
        rig.train()
        assert rig.update(sleep=True) is None
        rig.assert_serves(rig.fresh_load())
        yield rig


def test_logprobs_are_at_the_temperature_and_before_top_p_also_past_its_own_end_token(rig):
    sampling = wire.Sampling(max_new_tokens=12, temperature=1.5, top_p=0.7, stop_tokens=[3])
    answers = rig.do(wire.Generate(samples(16, prompt=(1, 2, END)), sampling)).samples
    assert any(END in answer.response[:-1] for answer in answers)
    for answer in answers:
        assert len(answer.response) == 12 or answer.response[-1] == 3
        logits = rig.model(torch.tensor([[*answer.prompt, *answer.response]])).logits[0, 2:-1].detach()
        rows = (logits / 1.5).log_softmax(-1)
        expected = rows[range(len(rows)), answer.response.tolist()]
        np.testing.assert_allclose(answer.logprobs, expected, atol=0.02)
        assert (rows.exp() * (rows > expected[:, None] + 0.02)).sum(-1).max() < 0.7


def test_a_samples_seed_decides_its_tokens(rig):
    first, again = ([list(each.response) for each in rig.do(rig.generate(4, 6)).samples] for _ in range(2))
    assert first == again
    assert len(set(map(tuple, first))) == 4


def test_it_listens_only_on_loopback(rig):
    sockets = [each for child in rig.worker.children(recursive=True) for each in child.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}


def test_a_job_trains_on_it_and_outlives_its_death_in_an_update(tmp_path):
    job = Job(
        tmp_path,
        f"engine={{kind: sglang, python: {interpreter_of('sglang')}}}",
        "schedule.steps=3",
        "faults=[{at: finalize, version: 1, role: engine, action: crash}]",
    ).finish(recovers=True)
    assert [step["versions"] for step in job.events("step")] == [[0, 0], [1, 1], [2, 2]]
    assert max(job.metric("logprob/mean_abs_diff")) < 0.01
    assert (job.run_dir / "engine-0.log").read_text().count("ready to roll") == 2
