"""A real vLLM on the CPU. The conformance suite runs on it too."""

import json
import re
import shutil
from urllib.request import urlopen

import numpy as np
import pytest
from huggingface_hub import snapshot_download
from jobs import HALT, ROOT, Job
from servers import NO_COMPILER, interpreter_of, rig_on_live_vllm
from worker_rig import TAGS

from baton import _messages as wire

pytestmark = [pytest.mark.engines, pytest.mark.timeout(1800)]

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SABOTAGED = {"worker_cls": "sabotaged_vllm.Worker"}
# In FP32.
TOLERANCE = 1e-3


@pytest.fixture(scope="module", autouse=True)
def order(tmp_path_factory):
    """The file that tells vLLM how to go wrong next."""
    file = tmp_path_factory.mktemp("sabotage") / "order"
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (
            NO_COMPILER | {"BATON_SABOTAGE": file, "PYTHONPATH": ROOT / "tests/engines"}
        ).items():
            patch.setenv(name, str(value))
        yield file


def on_vllm(**options):
    return (
        "engine.kind=vllm",
        f"engine.python={interpreter_of('vllm')}",
        f"engine.options={json.dumps({'enforce_eager': True} | options)}",
    )


def test_rl_steps_change_what_vllm_serves_to_the_trainers_weights_also_across_a_kill_in_an_update(tmp_path):
    (tmp_path / "reward.py").write_text("def score(sample):\n    return len(sample.response) / 30\n")
    job = Job(
        tmp_path,
        *on_vllm(**SABOTAGED),
        f"trainer={{command: [python, {ROOT}/tests/engines/witness.py]}}",
        "reward.function=reward.py:score",
        "rollout={prompts: 2, samples_per_prompt: 4, max_new_tokens: 6}",
        "schedule.steps=4",
        "cluster.offload=always",
        file=ROOT / "examples/smollm2/job.yaml",
    ).finish(recovers=True, timeout=1700)
    gaps = [json.loads(line) for line in (job.run_dir / "witness.jsonl").read_text().splitlines()]
    print("MEASURED", gaps, job.metric("logprob/mean_abs_diff"), job.events("recovery"))
    assert len(gaps) == 4
    assert all(gap["from_trainer"] < TOLERANCE and gap["from_previous"] > 10 * TOLERANCE for gap in gaps)
    assert max(job.metric("logprob/mean_abs_diff")) < TOLERANCE
    assert [(row["action"], row["version"]) for row in job.restarts()] == [("restart", 3)]
    assert "copy:failed" in job.phases(3)
    assert [row["versions"] for row in job.events("step")] == [[version, version] for version in range(4)]


def test_two_ranks_take_their_weights_from_a_sharded_trainer(tmp_path):
    job = Job(
        tmp_path,
        *on_vllm(),
        "engine.parallel.tp=2",
        HALT,
        "cluster.devices=2",
        "trainer.sharding=fsdp2",
        "model.path=" + tiny_moe(tmp_path),
        "schedule.steps=3",
    ).finish(timeout=1700)
    assert max(job.metric("logprob/mean_abs_diff")) < 0.02
    assert {row["worker"] for row in job.events("phase")} == {0}


def tiny_moe(folder):
    """The quickstart's model, with the smallest heads that vLLM's CPU attention has."""
    source, model = ROOT / "configs/quickstart/model", folder / "model"
    shutil.copytree(source, model)
    config = json.loads((source / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"head_dim": 32}))
    return str(model)


class TestMisreportedUpdates:
    @pytest.fixture(scope="class")
    def started(self, tmp_path_factory):
        folder = snapshot_download(SMOLLM2, allow_patterns=["*.json", "*.safetensors"])
        settings = {"dtype": "float32", "probe_tolerance": 0.01, "log_folder": tmp_path_factory.mktemp("log")}
        with rig_on_live_vllm(folder, SABOTAGED, {"context": 64}, **settings) as rig:
            yield rig

    @staticmethod
    def ask_vllm(rig, route):
        port = re.search(r"--port=(\d+)", " ".join(rig.worker.children()[0].cmdline()))[1]
        with urlopen(f"http://127.0.0.1:{port}/{route}") as reply:
            return json.load(reply)

    def assert_paused_until_a_good_update(self, rig, reason):
        rig.assert_gate_is_shut(reason)
        assert self.ask_vllm(rig, "is_paused") == {"is_paused": True}
        assert rig.retry() is None
        np.testing.assert_allclose(rig.logprobs(), rig.served_logprobs(), atol=TOLERANCE)

    def test_a_tensor_that_vllm_drops_is_caught_although_it_reports_success(self, started, order):
        assert started.update() is None
        started.train()
        order.write_text("drop")
        error = started.update()
        assert "phase verify" in error
        assert "tensors that did not arrive: model.layers.7.mlp.down_proj.weight" in error
        assert self.ask_vllm(started, "weight_info") == {"weight_version": f"baton-{started.version}"}
        self.assert_paused_until_a_good_update(started, "did not arrive")

    def test_a_failed_finish_leaves_generation_paused(self, started, order):
        started.train()
        order.write_text("fail")
        error = started.update(sleep=True)
        assert "phase finalize" in error
        assert "vLLM failed POST /finish_weight_update: status 500" in error
        started.do(wire.WakeUp(started.version, TAGS))
        self.assert_paused_until_a_good_update(started, "finish_weight_update")
