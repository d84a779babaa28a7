import json

from jobs import ROOT
from transformers import AutoModelForCausalLM

import baton
from baton._saving import save_model


def test_generation_settings_that_transformers_would_not_save_do_not_lose_the_run(tmp_path):
    source = str(ROOT / "configs/quickstart/model")
    model = baton.load_model(source)
    model.generation_config.temperature = 0.7
    save_model(model, source, str(tmp_path / "model"))
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "model").generation_config.temperature == 0.7
    assert "baton_random_init" not in json.loads((tmp_path / "model/config.json").read_text())
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
