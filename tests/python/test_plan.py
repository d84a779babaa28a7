"""`baton plan`. The decisions that it shares with `baton run` are also tested in tests/core."""

import json
import math
import os
import shutil
from pathlib import Path

import jobs
import pytest
from jobs import QUICKSTART
from plan_arithmetic import Arithmetic

full = pytest.mark.full


def baton(folder, *arguments, status=0):
    done = jobs.baton(*arguments, status=status, cwd=folder)
    return done.stderr if status else done.stdout


def published(folder, name):
    """Writes a job that names only a folder with this model's config.json, and returns the config."""
    if "BATON_TEST_DATA" not in os.environ:
        pytest.skip("BATON_TEST_DATA is not set")
    (folder / "model").mkdir()
    shutil.copyfile(
        Path(os.environ["BATON_TEST_DATA"], "model-configs", f"{name}.json"), folder / "model/config.json"
    )
    (folder / "job.yaml").write_text("model: {path: model}\n")
    return json.loads((folder / "model/config.json").read_text())


@pytest.mark.parametrize(
    ("name", "parallel"),
    [
        (
            "DeepSeek-V3",
            {"ep": 256, "tp": 8, "mlp_tp": 16, "o_proj_tp": 4, "lm_head_tp": 32, "embedding_tp": 2},
        ),
        ("Qwen2.5-0.5B-Instruct", {"tp": 2}),
        *(
            pytest.param(*case, marks=full)
            for case in [
                ("DeepSeek-V3.2", {"ep": 48, "mlp_tp": 8}),
                ("GLM-4.5-Air", {"tp": 16, "ep": 8}),
                ("GLM-5", {"ep": 16, "lm_head_tp": 4}),
                ("Kimi-K2-Instruct", {"tp": 16}),
                ("Kimi-K2.5", {"ep": 20, "tp": 4, "expert_placement": "round_robin"}),
                ("Mixtral-8x7B-v0.1", {"tp": 4}),
                ("Qwen3-0.6B", {"tp": 16}),
                ("Qwen3-235B-A22B", {"tp": 8, "ep": 16}),
                ("Qwen3-30B-A3B", {"ep": 3, "mlp_tp": 2}),
                ("Qwen3-30B-A3B-FP8", {"tp": 2}),
                ("Qwen3.5-35B-A3B", {"ep": 8}),
                ("SmolLM2-135M", {"tp": 3}),
            ]
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_plan_of_a_published_model_agrees_with_arithmetic_on_its_config(tmp_path, name, parallel):
    model = Arithmetic(published(tmp_path, name))
    plan = json.loads(
        baton(tmp_path, "plan", "job.yaml", "--json", f"engine.parallel={json.dumps(parallel)}")
    )
    assert plan["parameters"] == model.parameters
    assert plan["moe_layers"] == model.moe_layers
    assert plan["update"] == model.update
    assert len(plan["ranks"]) == math.lcm(*(size for size in parallel.values() if isinstance(size, int)))
    for index, rank in enumerate(plan["ranks"]):
        assert {"bytes": rank["bytes"], "experts": rank["experts"]} == model.rank(index, parallel), index
    assert sorted(path.name for path in tmp_path.iterdir()) == ["job.yaml", "model"]


def test_a_plan_reports_traffic_and_a_shortfall_without_data_or_reward(tmp_path):
    config = json.loads((QUICKSTART.with_suffix("") / "model/config.json").read_text())
    config["quantization_config"] = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    model = Arithmetic(config)
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "job.yaml").write_text(
        "model: {path: .}\ndata: {path: absent.jsonl}\nreward: {function: absent.py:score}\n"
        "cluster: {devices: 12, placement: separate, trainer_devices: 4, device: cuda, memory: 1MiB}\n"
        "trainer: {sharding: fsdp2}\nengine: {parallel: {ep: 4}}\n"
    )
    plan = json.loads(baton(tmp_path, "--json", "plan", "job.yaml"))
    assert plan["lifecycle"] == ["pause", "flush", "copy", "verify", "continue_generation"]
    assert plan["engines"] == 2

    others_matrices = len(model.moe_layers) * 3 * model.experts * 3 // 4
    from_trainer = 4 * (model.parameters - others_matrices * 128 * 128)
    assert {(rank["from_trainer"], rank["from_siblings"]) for rank in plan["ranks"]} == {
        (from_trainer, 4 * others_matrices)
    }
    assert plan["moved"] == {"from_trainer": 8 * from_trainer, "from_siblings": 8 * 4 * others_matrices}

    engines, trainers = plan["memory"]["devices"]
    assert [(group["first"], group["count"]) for group in (engines, trainers)] == [(0, 8), (8, 4)]
    assert list(engines["owners"]) == ["staging", "engine_weights", "kv_cache"]
    assert trainers["owners"]["trainer_weights"] == model.parameters
    assert plan["memory"]["budget"] == 2**20
    for group in (engines, trainers):
        assert group["shortfall"] + 2**20 == group["peak"] == sum(group["owners"].values())


@full
def test_a_cut_through_a_block_is_refused_with_the_tensor_and_the_numbers(tmp_path):
    published(tmp_path, "Qwen3-30B-A3B-FP8")
    error = baton(tmp_path, "plan", "job.yaml", "engine.parallel.tp=4", status=2)
    for part in ("engine.parallel.tp: ", "mlp.experts", "192", "128"):
        assert part in error


def test_json_goes_only_with_plan(tmp_path):
    assert "--json" in baton(tmp_path, "--json", "check", QUICKSTART, status=2)
    assert "--json" in baton(tmp_path, "check", QUICKSTART, "--json", status=2)


def test_the_table_groups_equal_ranks_and_says_what_does_not_fit(tmp_path):
    config = json.loads((QUICKSTART.with_suffix("") / "model/config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"num_experts": 520}))
    (tmp_path / "job.yaml").write_text(
        "model: {path: .}\nengine: {parallel: {ep: 256, tp: 2, lm_head_tp: 1, embedding_tp: 1}}\n"
    )
    text = baton(tmp_path, "plan", "job.yaml", "cluster.memory=1MiB")
    rows = {line.split()[0]: line for line in text.splitlines() if line.startswith("  ")}
    assert rows["0-7"].endswith("3 each: 0-2 | 3-5 | ... | 21-23")
    assert rows["8-255"].endswith("2 each: 24-25 | 26-27 | ... | 518-519")
    assert rows["tp"].endswith("self_attn.{q_proj, k_proj, v_proj}")
    assert "mlp_tp cuts nothing" in text
    assert "baton run would refuse it" in text
    assert len(text.splitlines()) < 50
    assert max(map(len, text.splitlines())) <= 100
