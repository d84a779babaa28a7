"""What the task says of a model: for a plan, with schemes, and with a second folder to train from."""

import json
import os
import shutil
import sys
from math import prod
from pathlib import Path

import pytest
import torch
from quantized_checkpoints import (
    edit_config,
    fp8_config,
    int_config,
    quantize_folder,
    read_tensors,
    write_tensors,
)
from test_task import Inputs
from tiny_models import FAMILIES, save_tiny_model
from transformers import AutoConfig, DynamicCache

from baton import _messages as wire
from baton import load_model
from baton._channel import Request, RequestError
from baton._task.service import Service

FP8, UE8M0 = wire.Fp8Scheme((128, 128), False), wire.Fp8Scheme((128, 128), True)
INT4 = wire.IntScheme(4, 32, True)
Q_PROJ = "model.layers.0.self_attn.q_proj.weight"


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    return Inputs(tmp_path)


def describe(folder):
    job = {"model": {"path": str(folder), "dtype": "bfloat16"}, "cluster": {"device": "cpu"}}
    return Service().handle(Request(1, wire.Describe(job)))


def schemes_of(reply):
    return {t.name: spec.scheme for spec in reply.manifest.parameters for t in spec.tensors if spec.scheme}


@pytest.mark.parametrize(
    ("name", "billions", "heads", "moe_layers", "scheme", "quantized"),
    [
        ("SmolLM2-135M", 0.135, (9, 3), [], None, 0),
        ("Qwen2.5-0.5B-Instruct", 0.494, (14, 2), [], None, 0),
        ("Qwen3-0.6B", 0.596, (16, 8), [], None, 0),
        ("Qwen3-30B-A3B", 30.5, (32, 4), range(48), None, 0),
        ("Qwen3-30B-A3B-FP8", 30.5, (32, 4), range(48), FP8, 48 * (4 + 128 * 3)),
        ("Qwen3-235B-A22B", 235, (64, 4), range(94), None, 0),
        ("Qwen3.5-35B-A3B", 34.7, (16, 2), range(40), None, 0),
        ("Mixtral-8x7B-v0.1", 46.7, (32, 8), range(32), None, 0),
        ("GLM-4.5-Air", 106, (96, 8), range(1, 46), None, 0),
        ("GLM-5", 744, (64, 64), range(3, 78), None, 0),
        ("DeepSeek-V3", 671, (128, 128), range(3, 61), FP8, 61 * (5 + 3) + 58 * 256 * 3),
        ("DeepSeek-V3.2", 671, (128, 128), range(3, 61), UE8M0, 61 * (7 + 3) + 58 * 256 * 3),
        ("Kimi-K2-Instruct", 1026, (64, 64), range(1, 61), FP8, 61 * (5 + 3) + 60 * 384 * 3),
        ("Kimi-K2.5", 1026, (64, 64), range(1, 61), INT4, 60 * 384 * 3),
    ],
)
def test_real_configs_alone_give_their_known_sizes(
    tmp_path, name, billions, heads, moe_layers, scheme, quantized
):
    if "BATON_TEST_DATA" not in os.environ:
        pytest.skip("BATON_TEST_DATA is not set")
    shutil.copy(
        Path(os.environ["BATON_TEST_DATA"], "model-configs", f"{name}.json"), tmp_path / "config.json"
    )
    described = describe(tmp_path)
    specs = described.manifest.parameters
    assert sum(prod(spec.shape) for spec in specs) == pytest.approx(billions * 1e9, rel=0.01)
    assert described.manifest.architecture == wire.Architecture(*heads, list(moe_layers))
    assert [len(s.tensors) / s.shape[0] for s in specs if s.role == "w13"] == [2] * len(moe_layers)
    assert list(schemes_of(described).values()) == [scheme] * quantized


@pytest.mark.parametrize(
    ("family", "fields", "moe_layers"),
    [
        ("deepseek_v3", {"first_k_dense_replace": 1, "moe_layer_freq": 2}, [2, 4]),
        ("deepseek_v2", {"first_k_dense_replace": 0, "moe_layer_freq": 3}, [0, 3]),
        ("glm4_moe", {"first_k_dense_replace": 4, "moe_layer_freq": 2}, [4, 5]),
        ("qwen3_moe", {"decoder_sparse_step": 2, "mlp_only_layers": [3]}, [1, 5]),
        ("qwen2_moe", {"num_experts": 0}, []),
        ("gpt_oss", {"num_local_experts": 4}, [0, 1, 2, 3, 4, 5]),
        ("jamba", {"expert_layer_period": 3, "expert_layer_offset": 1}, [1, 4]),
    ],
)
def test_each_family_has_experts_where_its_rule_says(tmp_path, family, fields, moe_layers):
    AutoConfig.for_model(family, num_hidden_layers=6, **fields).save_pretrained(tmp_path)
    manifest = describe(tmp_path).manifest
    assert manifest.architecture.moe_layers == moe_layers
    assert {int(s.name.split(".")[2]) for s in manifest.parameters if ".experts." in s.name} == set(
        moe_layers
    )


def test_layers_that_only_the_frequency_makes_dense_are_planned_but_not_run(inputs):
    save_tiny_model(inputs.model, "deepseek_v3", moe_layer_freq=2, intermediate_size=192)
    specs = describe(inputs.model).manifest.parameters
    mlps = [[(s.shape, s.dtype) for s in specs if f"layers.{layer}.mlp" in s.name] for layer in (0, 1)]
    assert mlps[0] == mlps[1]
    assert "makes layers [1] dense" in inputs.refusal("model.path")
    inputs.edit(moe_layer_freq=0)
    assert "positive integer, not 0" in inputs.refusal("model.path")


@pytest.mark.parametrize("family", ["deepseek_v2", "deepseek_v3", "deepseek_v32", "qwen3_moe"])
def test_kv_bytes_are_what_transformers_caches(tmp_path, family):
    fields = FAMILIES.get(family, FAMILIES["deepseek_v3"]) | {"vocab_size": 16, "baton_random_init": True}
    AutoConfig.for_model(family, **fields).save_pretrained(tmp_path)
    model = load_model(str(tmp_path), dtype=torch.bfloat16)
    cache = DynamicCache(config=model.config)
    model(torch.tensor([[1, 2, 3]]), past_key_values=cache)
    held = [value for layer in cache.layers for value in vars(layer).values() if torch.is_tensor(value)]
    assert describe(tmp_path).kv_bytes_per_token * 3 == sum(value.nbytes for value in held)


def test_the_jobs_config_replaces_the_checkpoints_own(inputs):
    inputs.save_weights()
    quantize_folder(inputs.model, fp8_config(), wanted=lambda name: name == Q_PROJ)
    assert schemes_of(inputs.prepare()) == schemes_of(describe(inputs.model)) == {Q_PROJ: FP8}
    inputs.job["model"]["quantization_config"] = int_config(["lm_head"], ignore=[])
    assert schemes_of(inputs.prepare()) == {"lm_head.weight": INT4}
    inputs.job["model"]["quantization_config"] = None
    assert schemes_of(inputs.prepare()) == {}


def test_a_refused_config_says_where_it_came_from(inputs):
    inputs.edit(quantization_config=int_config(actorder="group"))
    assert inputs.refusal("model.quantization_config").startswith(f"in {inputs.model}/config.json: ")
    with pytest.raises(RequestError, match="actorder"):
        describe(inputs.model)
    inputs.job["model"]["quantization_config"] = int_config(group_size=48)
    assert inputs.refusal("model.quantization_config").startswith("group_size 48 does not divide")


def test_a_damaged_quantized_checkpoint_fails_the_check(inputs):
    inputs.save_weights()
    quantize_folder(inputs.model, int_config(), wanted=lambda name: name == Q_PROJ)
    write_tensors(inputs.model, {k: v for k, v in read_tensors(inputs.model).items() if "_scale" not in k})
    assert f"{Q_PROJ}_scale is missing" in inputs.refusal("model.path")


def test_with_a_train_path_only_that_folder_needs_weights(inputs, tmp_path):
    trained = Inputs(tmp_path / "trained")
    trained.save_weights()
    trained.edit(use_cache=False, attention_dropout=0.1, pad_token_id=3, tuned_by="some tool")
    inputs.edit(baton_random_init=False, quantization_config=fp8_config())
    index = {"weight_map": {f"{Q_PROJ}_scale_inv": "not-downloaded.safetensors"}}
    (inputs.model / "model.safetensors.index.json").write_text(json.dumps(index))
    inputs.job["model"]["train_path"] = str(trained.model)
    prepared = inputs.prepare()
    assert (prepared.model_folder, prepared.train_folder) == (str(inputs.model), str(trained.model))
    assert schemes_of(prepared) == {Q_PROJ: FP8}
    (trained.model / "model.safetensors").write_bytes(b"cut")
    assert "model.safetensors (3 bytes) is not a whole" in inputs.refusal("model.train_path")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"moe_intermediate_size": 64}, "gate_up_proj is [8, 128, 128] in"),
        ({"num_hidden_layers": 3}, "num_hidden_layers is 3 in"),
        ({"tie_word_embeddings": True}, "lm_head.weight is tied to model.embed_tokens.weight in"),
        ({"num_experts_per_tok": 1}, "num_experts_per_tok is 1 in"),
        ({"hidden_act": "gelu"}, "hidden_act is gelu in"),
        ({"rms_norm_eps": 0.1}, "rms_norm_eps is 0.1 in"),
        ({"rope_parameters": {"rope_type": "default", "rope_theta": 7.0}}, "rope_parameters is"),
    ],
)
def test_the_train_path_must_be_the_same_model(inputs, tmp_path, change, cause):
    inputs.job["model"]["train_path"] = str(shutil.copytree(inputs.model, tmp_path / "trained"))
    edit_config(tmp_path / "trained", **change)
    assert cause in inputs.refusal("model.train_path")


def test_old_names_load_whole_but_are_refused_for_a_sharded_trainer(inputs):
    save_tiny_model(inputs.model, "roberta")
    tensors = read_tensors(inputs.model)
    write_tensors(
        inputs.model, {k.replace("LayerNorm.bias", "LayerNorm.beta"): v for k, v in tensors.items()}
    )
    inputs.prepare()
    load_model(str(inputs.model))
    inputs.job["trainer"]["sharding"] = "fsdp2"
    assert "LayerNorm.bias is missing" in inputs.refusal("model.path")


def test_a_family_that_the_engine_cannot_cut_is_planned_but_not_run(inputs):
    save_tiny_model(inputs.model, "gpt2")
    inputs.job["engine"]["parallel"] = {"ranks": 2, "tp": 1, "lm_head_tp": 2}
    assert inputs.ask(wire.Describe(inputs.job)).manifest.architecture == wire.Architecture(4, 4, [])
    assert "'gpt2'" in inputs.refusal("engine.parallel.lm_head_tp")
