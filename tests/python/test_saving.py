"""The folders that a run ends with, as transformers loads them."""

import json
import shutil

import numpy as np
import pytest
import torch
from jobs import ROOT
from test_probe import CPU, PROBE
from tiny_models import save_tiny_model
from transformers import AutoModelForCausalLM
from transformers.quantizers import quantizer_finegrained_fp8

import baton
from baton import _durable, _saving
from baton._model.logprobs import candidate_logprobs
from baton._model.manifest import build_manifest
from baton._model.skeleton import build_skeleton
from baton._published.gathering import Gathering
from baton._published.probe import ServedModel
from baton._quantization.schemes import apply_schemes
from baton._saving import FinalModel, save_model

QUICKSTART = ROOT / "configs/quickstart/model"


def packed(ignore=(), **weights):
    return {
        "quant_method": "compressed-tensors",
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
        "ignore": ["lm_head", *ignore],
    }


CONFIGS = {
    "int4": packed(["re:.*kv_a_proj.*"], num_bits=4, strategy="group", group_size=32),
    "int8_channel": packed(num_bits=8, strategy="channel"),
    "int4_asymmetric": packed(num_bits=4, strategy="group", group_size=32, symmetric=False),
    "int4_but_experts": packed(["re:.*experts.*"], num_bits=4, strategy="group", group_size=32),
    "fp8_block": {
        "quant_method": "fp8",
        "weight_block_size": [32, 32],
        "ignored_layers": ["kv_a_proj_with_mqa"],
    },
    "fp8_ue8m0": {"quant_method": "fp8", "weight_block_size": [32, 32], "scale_fmt": "ue8m0"},
    "fp8_partial_blocks": {"quant_method": "fp8", "weight_block_size": [96, 96]},
    "fp8_tensor": {"quant_method": "fp8"},
}


def with_tokenizer(folder):
    for file in QUICKSTART.glob("tokenizer*"):
        shutil.copy(file, folder)
    return folder


def manifest_under(folder, config):
    skeleton = build_skeleton(folder, torch.bfloat16)
    return apply_schemes(build_manifest(skeleton), skeleton, config)


def final_model(folder, config, tensors, owner=None, writes=True):
    manifest, gathering = manifest_under(folder, config), Gathering(tensors, CPU)
    return FinalModel(folder, manifest, gathering, gathering.sources(manifest), owner, writes)


def save_quantized(tmp_path, family, config):
    """The saved folder, its manifest, and the log-probabilities that an engine would have given."""
    source = with_tokenizer(save_tiny_model(tmp_path / "source", family))
    tensors = baton.load_model(source).state_dict()
    final = final_model(source, config, tensors)
    final.save_quantized(saved := str(tmp_path / "saved"), config)
    return saved, final.manifest, ServedModel(source, final.manifest, CPU).logprobs(tensors, PROBE)


def test_generation_settings_that_transformers_would_not_save_do_not_lose_the_run(tmp_path):
    model = baton.load_model(str(QUICKSTART))
    model.generation_config.temperature = 0.7
    save_model(model, str(QUICKSTART), str(tmp_path / "model"))
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "model").generation_config.temperature == 0.7
    assert "baton_random_init" not in json.loads((tmp_path / "model/config.json").read_text())
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize("can_swap", [True, False])
def test_a_save_replaces_an_earlier_one_only_once_it_is_whole(tmp_path, monkeypatch, can_swap):
    if not can_swap:
        monkeypatch.setattr(_durable, "_swap", lambda *_: False)
    model, config = baton.load_model(str(QUICKSTART)), CONFIGS["int4"]
    final = final_model(str(QUICKSTART), config, model.state_dict(), model)
    for name, save in ("model", final.save), ("quantized", lambda to: final.save_quantized(to, config)):
        folder = tmp_path / name / "model"
        for suffix in "", ".partial", ".replaced":
            folder.with_suffix(suffix).mkdir(parents=True)
            (folder.with_suffix(suffix) / "earlier").touch()
        with monkeypatch.context() as patch, pytest.raises(AttributeError):
            patch.setattr(_saving, "AutoTokenizer", None)
            save(str(folder))
        assert [path.name for path in folder.iterdir()] == ["earlier"]
        assert not folder.with_suffix(".partial").exists()
        save(str(folder))
        assert list(folder.parent.iterdir()) == [folder]
        assert (folder / "model.safetensors").exists() and not (folder / "earlier").exists()


@pytest.fixture
def transformers_load(monkeypatch):
    # transformers asks for accelerate with FP8, and uses none of it without a device map.
    monkeypatch.setattr(quantizer_finegrained_fp8, "is_accelerate_available", lambda: True)
    return lambda folder: AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)


@pytest.mark.parametrize(
    ("family", "kind"),
    [
        ("llama", "int4"),
        ("llama", "int4_asymmetric"),
        ("llama", "fp8_block"),
        ("deepseek_v3", "int4"),
        ("deepseek_v3", "fp8_block"),
        ("mixtral", "int8_channel"),
        ("qwen3_moe", "fp8_ue8m0"),
    ],
)
def test_transformers_loads_the_quantized_model_as_it_was_served(
    tmp_path, caplog, transformers_load, family, kind
):
    saved, _, served = save_quantized(tmp_path, family, CONFIGS[kind])
    model, report = transformers_load(saved)
    assert not any(report.values())
    assert "misreads" not in caplog.text
    np.testing.assert_array_equal(candidate_logprobs(model, PROBE), served)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["saved", "source"]


@pytest.mark.parametrize("kind", ["int4_asymmetric", "int4_but_experts", "fp8_partial_blocks", "fp8_tensor"])
def test_the_forms_that_transformers_misreads_hold_the_served_model(
    tmp_path, caplog, transformers_load, kind
):
    """docs/own-trainer.md lists them, and can drop one when this fails at its last line."""
    saved, _, served = save_quantized(tmp_path, "qwen3_moe", CONFIGS[kind])
    assert "transformers misreads" in caplog.text
    np.testing.assert_array_equal(
        candidate_logprobs(baton.load_model(saved, dtype=torch.bfloat16), PROBE), served
    )
    with pytest.raises((AssertionError, RuntimeError)):
        np.testing.assert_array_equal(candidate_logprobs(transformers_load(saved)[0], PROBE), served)


@pytest.mark.parametrize("kind", ["int4", "fp8_block"])
def test_the_saved_config_names_what_is_left_out_and_selects_the_same_tensors(tmp_path, kind):
    saved, manifest, _ = save_quantized(tmp_path, "deepseek_v3", CONFIGS[kind])
    config = json.loads((tmp_path / "saved/config.json").read_text())["quantization_config"]
    assert config["ignore" if kind == "int4" else "modules_to_not_convert"] == [
        "lm_head",
        "model.embed_tokens",
        "model.layers.0.self_attn.kv_a_proj_with_mqa",
        "model.layers.1.mlp.gate",
        "model.layers.1.self_attn.kv_a_proj_with_mqa",
    ]
    assert manifest_under(saved, config) == manifest
