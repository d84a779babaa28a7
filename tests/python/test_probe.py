"""The trainer's side of the probe, against a fresh load by transformers."""

import gc
import math
import weakref

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny_models import FAMILIES, save_tiny_model
from transformers import AutoModelForCausalLM

from baton import _messages as wire
from baton._model.logprobs import candidate_logprobs
from baton._model.manifest import build_manifest
from baton._model.skeleton import build_skeleton
from baton._published.gathering import Gathering
from baton._published.probe import ServedModel
from baton._quantization.quantize import dequantize, quantize

CPU = torch.device("cpu")
PROBE = wire.Logprobs(np.arange(24, dtype=np.int32) * 7 % 16, np.arange(16, dtype=np.int32))
SCHEMES = {
    "int4": wire.IntScheme(4, 32, False),
    "fp8_block": wire.Fp8Scheme((32, 32), False),
    "fp8_tensor": wire.Fp8Scheme(None, False),
}


def manifest_of(folder, scheme=None, dtype=torch.bfloat16):
    """With the scheme on every projection."""
    manifest = build_manifest(build_skeleton(folder, dtype))
    for spec in manifest.parameters:
        spec.scheme = scheme if "proj" in spec.name else None
    return manifest


def load(folder, dtype=torch.float32):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


@pytest.fixture(scope="module")
def moe(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("moe"), "deepseek_v3")


@pytest.mark.parametrize("family", FAMILIES)
def test_fp32_weights_give_the_bits_of_a_fresh_bf16_load(tmp_path, family):
    folder = save_tiny_model(tmp_path, family)
    served = ServedModel(folder, manifest_of(folder), CPU)
    expected = candidate_logprobs(load(folder, torch.bfloat16), PROBE)
    for tensors in load(folder).state_dict(), load_file(tmp_path / "model.safetensors"):
        np.testing.assert_array_equal(served.logprobs(tensors, PROBE), expected)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("scheme", SCHEMES.values(), ids=SCHEMES)
def test_each_checkpoint_tensor_is_cast_and_then_quantized_alone(tmp_path, scheme, device):
    folder = save_tiny_model(tmp_path, "deepseek_v3")
    tensors = load(folder).state_dict()
    before = {name: tensor.clone() for name, tensor in tensors.items()}
    values = ServedModel(folder, manifest_of(folder, scheme), torch.device(device)).logprobs(tensors, PROBE)
    rounded = {
        name: dequantize(quantize(tensor.bfloat16(), scheme), scheme, *tensor.shape, torch.bfloat16)
        if "proj" in name
        else tensor
        for name, tensor in load_file(tmp_path / "model.safetensors").items()
    }
    save_file(rounded, tmp_path / "rounded")
    (tmp_path / "rounded").replace(tmp_path / "model.safetensors")
    np.testing.assert_array_equal(values, candidate_logprobs(load(folder, torch.bfloat16).to(device), PROBE))
    torch.testing.assert_close(tensors, before, rtol=0, atol=0)


def test_the_callers_autocast_does_not_reach_the_probe(moe):
    served, model = ServedModel(moe, manifest_of(moe, dtype=torch.float32), CPU), load(moe)
    with torch.autocast("cpu", torch.bfloat16):
        values = served.logprobs(model.state_dict(), PROBE)
    np.testing.assert_array_equal(values, candidate_logprobs(model, PROBE))


def test_one_modules_weights_live_at_a_time_and_nothing_between_calls(moe, monkeypatch):
    built, alive, whole = [], [], Gathering.whole

    def watched(*arguments):
        weight = whole(*arguments)
        built.append(weakref.ref(weight.untyped_storage()))
        alive.append(sum(storage() is not None for storage in built))
        return weight

    monkeypatch.setattr(Gathering, "whole", watched)
    manifest, tensors = manifest_of(moe, SCHEMES["int4"]), load(moe).state_dict()
    tensors = {name: tensor.clone() for name, tensor in tensors.items()}
    given = [weakref.ref(tensor.untyped_storage()) for tensor in tensors.values()]
    served = ServedModel(moe, manifest, CPU)
    gc.disable()
    try:
        served.logprobs(tensors, PROBE)
        del tensors
        assert all(storage() is None for storage in built + given)
    finally:
        gc.enable()
    assert len(built) >= len(manifest.parameters)
    assert max(alive) == 2


@pytest.mark.parametrize(
    ("value", "word"), [(math.nan, "NaN"), (-math.inf, "infinity"), (3.4e38, "infinity")]
)
def test_a_value_that_cannot_be_quantized_is_named_as_on_disk(moe, value, word):
    tensors = load(moe).state_dict()
    tensors["model.layers.1.mlp.experts.gate_up_proj"][5, 128 + 3, 70] = value
    with pytest.raises(ValueError, match=rf"mlp\.experts\.5\.up_proj\.weight: .*{word} at row 3, column 70"):
        ServedModel(moe, manifest_of(moe, SCHEMES["int4"]), CPU).logprobs(tensors, PROBE)


def test_tensors_that_are_not_a_whole_model_give_none(moe):
    served, tensors = ServedModel(moe, manifest_of(moe), CPU), load(moe).state_dict()
    head = tensors.pop("lm_head.weight")
    assert served.logprobs(tensors, PROBE) is None
    assert served.logprobs(tensors | {"lm_head.weight": head.T}, PROBE) is None
