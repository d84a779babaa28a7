"""The job files for real work, with each hub model replaced by a folder that has only its config."""

import json
import os
import shutil
from pathlib import Path

import pytest
from jobs import ROOT
from test_plan import baton

QWEN3_8B = {"hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 36}
QWEN3_8B |= {"num_attention_heads": 32, "tie_word_embeddings": False}


@pytest.mark.parametrize("file", sorted(ROOT.glob("configs/qwen3-*.yaml")), ids=lambda file: file.stem)
def test_a_job_for_eight_gpus_passes_check_and_plan_and_says_that_it_has_not_run(tmp_path, file):
    if "BATON_TEST_DATA" not in os.environ:
        pytest.skip("BATON_TEST_DATA is not set")
    name, changes = ("Qwen3-0.6B", QWEN3_8B) if "qwen3-8b" in file.name else ("Qwen3-30B-A3B", {})
    config = json.loads(Path(os.environ["BATON_TEST_DATA"], "model-configs", f"{name}.json").read_text())
    model = shutil.copytree(ROOT / "configs/quickstart/model", tmp_path / "model")
    (model / "config.json").write_text(json.dumps(config | changes | {"baton_random_init": True}))
    overrides = "model.path=model", f"data.path={ROOT}/configs/quickstart/prompts.jsonl"

    assert "engine and trainer take turns" in baton(tmp_path, "check", file, *overrides)
    plan = json.loads(baton(tmp_path, "plan", "--json", file, *overrides))
    assert plan["parameters"] == (8_190_735_360 if changes else 30_532_122_624)
    assert "not been run" in file.read_text().lower()
