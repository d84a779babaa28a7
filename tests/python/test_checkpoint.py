"""Reading plain and quantized checkpoints, whole and by rows."""

import json
import shutil
import sys
from types import SimpleNamespace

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
from tiny_models import save_tiny_model
from transformers import AutoModelForCausalLM, CompressedTensorsConfig, FineGrainedFP8Config
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

from baton import load_model
from baton._checkpoint.reader import Checkpoint
from baton._model.files import ModelError, TensorFiles
from baton._model.manifest import build_manifest
from baton._model.skeleton import build_skeleton
from baton._quantization.quantize import quantize
from baton._quantization.schemes import apply_schemes

INT4, ASYMMETRIC, FP8 = int_config(), int_config(symmetric=False), fp8_config((48, 32))
UP = "model.layers.1.mlp.up_proj.weight"
TOKENS = torch.tensor([[1, 5, 3, 7]])


def manifest_of(folder):
    return build_manifest(build_skeleton(str(folder), torch.float32))


def state_of(tensors, folder):
    """What transformers makes of these plain tensors. It replaces the folder's weights."""
    write_tensors(folder, tensors)
    edit_config(folder, quantization_config=None)
    return load_model(str(folder)).state_dict()


def assert_same_state(actual, expected):
    torch.testing.assert_close(dict(actual), dict(expected), rtol=0, atol=0)


@pytest.fixture(scope="module")
def llamas(tmp_path_factory):
    """Copies a tied dense model, quantized once per config."""
    made = {}

    def copy(config, folder):
        key = json.dumps(config)
        if key not in made:
            source = save_tiny_model(tmp_path_factory.mktemp("llama"), "llama")
            made[key] = source, quantize_folder(source, config) if config else read_tensors(source)
        shutil.copytree(made[key][0], folder, dirs_exist_ok=True)
        return made[key][1]

    return copy


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("deepseek_v3", INT4),
        ("mixtral", ASYMMETRIC),
        ("llama", int_config(num_bits=8, group_size=-1, symmetric=False)),
        ("deepseek_v3", FP8),
        ("llama", fp8_config(scale_fmt="ue8m0")),
        ("mixtral", fp8_config(None, activation_scheme="static")),
        ("gpt_oss", None),
    ],
)
def test_whole_models_and_any_rows_are_the_dequantized_weights(tmp_path, monkeypatch, family, config):
    folder = save_tiny_model(tmp_path / "model", family)
    plain = quantize_folder(folder, config) if config else read_tensors(folder)
    expected = state_of(plain, shutil.copytree(folder, tmp_path / "plain"))
    extra = {"model.layers.2.eh_proj.weight": torch.zeros(4, 4, dtype=torch.float8_e4m3fn)} if config else {}
    write_tensors(folder, read_tensors(folder) | extra, shards=3)
    monkeypatch.setitem(sys.modules, "compressed_tensors", None)

    assert_same_state(load_model(folder).state_dict(), expected)
    checkpoint = Checkpoint(folder)
    for spec in manifest_of(folder).parameters:
        for start, stop in [(1, 3), (3, 3), (13, 101), (50, 999), (999, 1000)]:
            rows = checkpoint.read(spec, torch.float32, start, stop)
            assert torch.equal(rows, expected[spec.name][start:stop]), (spec.name, start)


def test_a_model_that_the_library_compressed_and_saved_gives_its_logits(tmp_path):
    library = pytest.importorskip("compressed_tensors")
    model = load_model(save_tiny_model(tmp_path / "plain", "mistral"), dtype=torch.bfloat16)
    config = int_config(symmetric=False) | {"quantization_status": "frozen"}
    config["config_groups"]["wide"] = {"targets": ["Embedding"], "weights": {"group_size": 64}}
    library.quantization.apply_quantization_config(model, library.QuantizationConfig(**config))
    for module in model.modules():
        if args := getattr(getattr(module, "quantization_scheme", None), "weights", None):
            groups = module.weight.detach().unflatten(1, (-1, args.group_size))
            scale, zero = library.quantization.utils.calculate_qparams(groups.amin(2), groups.amax(2), args)
            module.weight_scale.data, module.weight_zero_point.data = scale, zero
    compressor = library.ModelCompressor.from_pretrained_model(model, "pack-quantized")
    compressor.compress_model(model)
    model.save_pretrained(tmp_path / "packed")
    compressor.update_config(tmp_path / "packed")

    assert "model.embed_tokens.weight_packed" in read_tensors(tmp_path / "packed")
    ours = load_model(str(tmp_path / "packed"), dtype=torch.bfloat16)
    assert torch.equal(ours(TOKENS).logits, model(TOKENS).logits)


@pytest.mark.filterwarnings("ignore:You passed `quantization_config`")
@pytest.mark.parametrize("family", ["llama", "qwen3_moe"])
def test_a_checkpoint_that_baton_quantized_loads_in_transformers(tmp_path, family):
    pytest.importorskip("compressed_tensors")
    folder = save_tiny_model(tmp_path, family)
    skeleton = build_skeleton(folder, torch.bfloat16)
    tensors = {name: tensor.bfloat16() for name, tensor in read_tensors(folder).items()}
    for spec in apply_schemes(build_manifest(skeleton), skeleton, INT4).parameters:
        for name in [tensor.name for tensor in spec.tensors if spec.scheme]:
            arrays = quantize(tensors.pop(name), spec.scheme)
            tensors |= {name.removesuffix("weight") + key: array for key, array in arrays.items()}
    write_tensors(folder, tensors)
    edit_config(folder, quantization_config=INT4)
    theirs = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.bfloat16, quantization_config=CompressedTensorsConfig(dequantize=True)
    )
    assert torch.equal(theirs(TOKENS).logits, load_model(folder, dtype=torch.bfloat16)(TOKENS).logits)


@pytest.mark.parametrize(
    "fields", [{"weight_block_size": (64, 32), "scale_fmt": "ue8m0"}, {"weight_block_size": None}]
)
def test_fused_experts_and_scales_as_transformers_quantizes_them(tmp_path, fields):
    folder = save_tiny_model(tmp_path)
    quantizer = SimpleNamespace(quantization_config=FineGrainedFP8Config(**fields))
    expected = {name: tensor.clone() for name, tensor in load_model(folder).state_dict().items()}
    stored = dict(expected)
    for name in [name for name in expected if "_proj" in name]:
        arrays = Fp8Quantize(quantizer).convert({name: expected[name]})
        expected[name] = Fp8Dequantize(quantizer)._dequantize_one(*arrays.values(), torch.float32)
        stored |= arrays
    write_tensors(folder, stored)
    edit_config(folder, quantization_config=quantizer.quantization_config.to_dict())
    assert_same_state(load_model(folder).state_dict(), expected)
    spec = next(spec for spec in manifest_of(folder).parameters if spec.role == "w13")
    assert torch.equal(Checkpoint(folder).read(spec, torch.float32, 3, 6), expected[spec.name][3:6])


def test_a_dequantized_model_is_tied_trains_and_saves_as_a_plain_one(tmp_path, llamas):
    llamas(INT4, tmp_path)
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": 9}')
    model = load_model(str(tmp_path))
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert (model.training, model.generation_config.eos_token_id) == (False, 9)
    model(TOKENS, labels=TOKENS).loss.backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
    model.save_pretrained(tmp_path / "saved")
    assert "quantization_config" not in (tmp_path / "saved" / "config.json").read_text()
    assert_same_state(load_model(str(tmp_path / "saved")).state_dict(), model.state_dict())


@pytest.mark.parametrize(
    ("config", "rewrite"),
    [
        (INT4, lambda name, tensor: (name, tensor.int() if name.endswith("_shape") else tensor)),
        (INT4, lambda name, tensor: (name.replace("model.embed_tokens", "lm_head"), tensor)),
        (INT4, lambda name, tensor: (name.replace("model.", "model.language_model."), tensor)),
        (FP8, lambda name, tensor: (name.removeprefix("model."), tensor)),
        (fp8_config(None), lambda name, tensor: (name, tensor.squeeze())),
        (
            fp8_config(scale_fmt="ue8m0"),
            lambda name, t: (name, t.to(torch.float8_e8m0fnu).view(torch.uint8) if "scale" in name else t),
        ),
    ],
    ids=["int32 shape", "tied name", "multimodal", "base model", "scalar scale", "exponent bytes"],
)
def test_other_writers_names_and_dtypes_give_the_same_weights(tmp_path, llamas, config, rewrite):
    plain = llamas(config, tmp_path)
    write_tensors(tmp_path, dict(rewrite(*item) for item in read_tensors(tmp_path).items()))
    assert_same_state(load_model(str(tmp_path)).state_dict(), state_of(plain, tmp_path))


@pytest.mark.parametrize("config", [None, INT4])
def test_kimi_loads_as_its_language_model(tmp_path, config):
    folder = save_tiny_model(tmp_path / "model", "deepseek_v3")
    plain = quantize_folder(folder, config) if config else read_tensors(folder)
    expected = state_of(plain, shutil.copytree(folder, tmp_path / "plain"))
    write_tensors(folder, {f"language_model.{name}": t for name, t in read_tensors(folder).items()})
    file = tmp_path / "model" / "config.json"
    text = json.loads(file.read_text()) | {"model_type": "kimi_k2", "auto_map": {"AutoConfig": "own.Config"}}
    file.write_text(json.dumps({"model_type": "kimi_k25", "text_config": text}))
    assert_same_state(load_model(folder).state_dict(), expected)


def test_plain_weights_under_a_quantizing_config_load_as_they_are(tmp_path, llamas):
    plain = llamas(None, tmp_path)
    edit_config(tmp_path, quantization_config=int_config(actorder="group"))
    Checkpoint(tmp_path).check(manifest_of(tmp_path))
    assert torch.equal(load_model(str(tmp_path)).get_parameter(UP), plain[UP])


def test_rows_are_read_without_the_rest(tmp_path, monkeypatch):
    folder = save_tiny_model(tmp_path)
    quantize_folder(folder, INT4)
    specs = {spec.name: spec for spec in manifest_of(folder).parameters}
    payload, read = {}, TensorFiles.read

    def counted(files, name, rows=None):
        tensor = read(files, name, rows)
        payload.update({name.removeprefix("model.layers.0."): len(tensor)} if "packed" in name else {})
        return tensor

    monkeypatch.setattr(TensorFiles, "read", counted)
    Checkpoint(folder).read(specs["model.layers.0.mlp.experts.down_proj"], torch.float32, 2, 3)
    Checkpoint(folder).read(specs["model.layers.0.self_attn.q_proj.weight"], torch.float32, 5, 20)
    assert payload == {"mlp.experts.2.down_proj.weight_packed": 128, "self_attn.q_proj.weight_packed": 15}


@pytest.mark.parametrize(
    ("config", "suffix", "replacement", "cause"),
    [
        (INT4, "_scale", None, "_scale is missing"),
        (INT4, "_packed", None, " is missing"),
        (INT4, "_shape", None, "_shape is missing"),
        (INT4, "_scale", torch.ones(128, 2), r"_scale is \[128, 2\] instead of \[128, 4\]"),
        (INT4, "_packed", torch.zeros(128, 32).int(), r"_packed is \[128, 32\] instead of \[128, 16\]"),
        (INT4, "_packed", torch.zeros(128, 16).long(), "_packed is I64 instead of I32"),
        (INT4, "_shape", torch.tensor([128, 127]), r"_shape holds \[128, 127\] instead of \[128, 128\]"),
        (INT4, "_g_idx", torch.zeros(128).int(), "_g_idx, but Baton does not support actorder"),
        (INT4, "_zero_point", torch.zeros(16, 4).int(), "_zero_point, but .* says symmetric"),
        (INT4, "", torch.zeros(128, 128), ", but .*_packed stands for it"),
        (ASYMMETRIC, "_zero_point", None, "_zero_point is missing"),
        (
            ASYMMETRIC,
            "_zero_point",
            torch.zeros(4, 16).int(),
            r"_zero_point is \[4, 16\] instead of \[16, 4\]",
        ),
        (FP8, "_scale_inv", None, "_scale_inv is missing"),
        (FP8, "_scale_inv", torch.ones(1, 1), r"_scale_inv is \[1, 1\] instead of \[3, 4\]"),
        (FP8, "", torch.zeros(128, 128).to(torch.float8_e5m2), " is F8_E5M2 instead of F8_E4M3"),
        (FP8, "", torch.zeros(128, 128), "_scale_inv, but .* is F32 and needs no scale"),
        (fp8_config(None), "_scale", torch.ones(128, 1), r"_scale is \[128, 1\] instead of \[1\]"),
        (None, "", torch.zeros(128, 128).char(), r" is quantized \(I8\), but no quantization_config"),
    ],
)
def test_an_inconsistent_tensor_is_named_before_any_weight_is_read(
    tmp_path, llamas, config, suffix, replacement, cause
):
    llamas(config, tmp_path)
    tensors = read_tensors(tmp_path) | {UP + suffix: replacement}
    write_tensors(tmp_path, {name: tensor for name, tensor in tensors.items() if tensor is not None})
    with pytest.raises(ModelError, match=UP + cause):
        Checkpoint(tmp_path).check(manifest_of(tmp_path))
    with pytest.raises(ValueError, match=UP + cause):
        load_model(str(tmp_path))


@pytest.mark.parametrize(
    ("config", "declared", "cause"),
    [
        (INT4, None, r"q_proj.weight_packed is quantized \(I32\), but no quantization_config says how"),
        (FP8, {}, r"q_proj.weight is quantized \(F8_E4M3\), but no quantization_config says how"),
        (INT4, {"quant_method": "awq"}, "with quant_method 'awq' Baton cannot dequantize it"),
        (FP8, INT4, "with quant_method 'compressed-tensors' Baton cannot dequantize it"),
        (INT4, int_config(ignore=["re:.*up_proj"]), "up_proj.weight_packed is .* does not target it"),
        (INT4, int_config(actorder="group"), "config.json: config_groups.group_0.weights.actorder"),
        (INT4, int_config(group_size=48), "48 does not divide the 128 columns"),
    ],
)
def test_quantized_weights_need_a_config_that_explains_them(tmp_path, llamas, config, declared, cause):
    llamas(config, tmp_path)
    edit_config(tmp_path, quantization_config=declared)
    with pytest.raises(ValueError, match=cause):
        load_model(str(tmp_path))


@pytest.mark.parametrize(
    ("config", "suffix", "value"), [(INT4, "_scale", "inf"), (FP8, "_scale_inv", "nan"), (FP8, "", "nan")]
)
def test_a_value_that_is_not_finite_is_reported_with_its_place(tmp_path, llamas, config, suffix, value):
    llamas(config, tmp_path)
    tensors = read_tensors(tmp_path)
    tensors[UP + suffix][2, 3] = float(value)
    write_tensors(tmp_path, tensors)
    spec = next(spec for spec in manifest_of(tmp_path).parameters if spec.name == UP)
    with pytest.raises(ModelError, match=rf"{UP}{suffix} has {value} at \[2, 3\]"):
        Checkpoint(tmp_path).read(spec, torch.float32, 1)


def test_an_index_must_agree_with_its_files(tmp_path, llamas):
    write_tensors(tmp_path, llamas(None, tmp_path), shards=2)
    file = tmp_path / "model.safetensors.index.json"
    files = json.loads(file.read_text())["weight_map"]
    shutil.copy(tmp_path / "model-0.safetensors", tmp_path / "copy.safetensors")
    for weight_map, cause in [
        (files | {"absent": "model-1.safetensors"}, "lists absent in model-1.safetensors, which does not"),
        (files | {UP: "copy.safetensors"}, "is in both .*copy.safetensors and .*model-0.safetensors"),
        (files | {UP: None}, "no valid weight_map"),
        ({}, "no valid weight_map"),
    ]:
        file.write_text(json.dumps({"weight_map": weight_map}))
        with pytest.raises(ValueError, match=cause):
            load_model(str(tmp_path))
