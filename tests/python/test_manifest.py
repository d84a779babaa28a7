"""The skeleton, the manifest and models assembled from named tensors, against transformers itself."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tiny_models import FAMILIES, save_tiny_model
from transformers import AutoModelForCausalLM, GenerationConfig

from baton._messages import Logprobs
from baton._model.logprobs import candidate_logprobs
from baton._model.manifest import build_manifest
from baton._model.skeleton import build_skeleton
from baton._published.assemble import assemble_model

PROBE = Logprobs(np.array([3, 1, 4, 1, 5, 9], np.int32), np.array([0, 5, 15], np.int32))
EXPERTS = "model.layers.0.mlp.experts"


def manifest_of(folder, dtype=torch.float32):
    return build_manifest(build_skeleton(folder, dtype))


def specs_of(folder, dtype=torch.float32):
    return {spec.name: spec for spec in manifest_of(folder, dtype).parameters}


def checkpoint_of(folder):
    return load_file(Path(folder) / "model.safetensors")


def load(folder, dtype=torch.float32):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


@pytest.fixture(scope="module", params=FAMILIES)
def any_model(request, tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("model"), request.param)


@pytest.fixture(scope="module")
def moe(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("moe"))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_skeleton_has_the_dtypes_and_buffers_of_a_real_load(any_model, dtype):
    skeleton, loaded = build_skeleton(any_model, dtype), load(any_model, dtype)
    assert not skeleton.training
    assert all(tensor.is_meta for tensor in skeleton.state_dict().values())
    assert {name: (t.dtype, t.shape) for name, t in skeleton.state_dict().items()} == {
        name: (t.dtype, t.shape) for name, t in loaded.state_dict().items()
    }
    torch.testing.assert_close(
        dict(skeleton.named_non_persistent_buffers()),
        dict(loaded.named_non_persistent_buffers()),
        rtol=0,
        atol=0,
    )


def test_checkpoint_tensors_tile_each_parameter_in_order(any_model):
    saved, state = checkpoint_of(any_model), load(any_model).state_dict()
    specs = manifest_of(any_model).parameters
    assert sorted(name for spec in specs for name in (spec.name, *spec.aliases)) == sorted(state)
    assert sorted((tile.name, tile.shape) for spec in specs for tile in spec.tensors) == sorted(
        (name, list(tensor.shape)) for name, tensor in saved.items()
    )
    for spec in specs:
        tiled = torch.cat([saved[tile.name].flatten() for tile in spec.tensors])
        assert torch.equal(tiled.view(spec.shape), state[spec.name]), spec.name


def test_fused_experts_have_roles_and_per_expert_names(moe):
    specs = specs_of(moe)
    assert [tile.name.removeprefix(EXPERTS) for tile in specs[f"{EXPERTS}.gate_up_proj"].tensors[:3]] == [
        ".0.gate_proj.weight",
        ".0.up_proj.weight",
        ".1.gate_proj.weight",
    ]
    assert {name: spec.role for name, spec in specs.items() if spec.role != "plain"} == {
        f"model.layers.{layer}.mlp.experts.{name}": role
        for layer in (0, 1)
        for name, role in [("gate_up_proj", "w13"), ("down_proj", "w2")]
    }


def test_interleaved_transposed_experts_are_plain(tmp_path):
    assert {spec.role for spec in specs_of(save_tiny_model(tmp_path, "gpt_oss")).values()} == {"plain"}


def test_a_tied_head_is_an_alias_of_the_embedding(tmp_path):
    specs = specs_of(save_tiny_model(tmp_path, "llama"))
    assert specs["model.embed_tokens.weight"].aliases == ["lm_head.weight"]
    assert "lm_head.weight" not in specs


def test_the_router_bias_stays_fp32_in_a_bf16_model(tmp_path):
    specs = specs_of(save_tiny_model(tmp_path, "deepseek_v3"), torch.bfloat16)
    assert {name: spec.dtype for name, spec in specs.items() if spec.dtype != "bfloat16"} == {
        "model.layers.1.mlp.gate.e_score_correction_bias": "float32"
    }


def test_remote_code_is_never_run(tmp_path):
    (tmp_path / "custom.py").write_text("raise SystemExit('the code ran')")
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="runs no code"):
        build_skeleton(str(tmp_path), torch.float32)


def test_a_model_assembled_from_checkpoint_names_runs_and_saves(any_model, tmp_path):
    saved = checkpoint_of(any_model)
    model = assemble_model(any_model, manifest_of(any_model), saved | {"extra": torch.ones(1)})
    np.testing.assert_allclose(
        candidate_logprobs(model, PROBE), candidate_logprobs(load(any_model), PROBE), 1e-6
    )
    model.save_pretrained(tmp_path)
    torch.testing.assert_close(checkpoint_of(tmp_path), checkpoint_of(any_model), rtol=0, atol=0)


def test_assembly_shares_whole_tensors_and_adjacent_parts(moe, tmp_path):
    tensors = load(moe).state_dict()
    fused = tensors[f"{EXPERTS}.down_proj"]
    mixed = {name: tensor for name, tensor in tensors.items() if tensor is not fused}
    mixed |= {f"{EXPERTS}.{index}.down_proj.weight": expert for index, expert in enumerate(fused)}
    model = assemble_model(moe, manifest_of(moe, torch.bfloat16), mixed)
    assert {name: t.data_ptr() for name, t in model.state_dict().items()} == {
        name: t.data_ptr() for name, t in tensors.items()
    }
    model.save_pretrained(tmp_path)
    torch.testing.assert_close(checkpoint_of(tmp_path), checkpoint_of(moe), rtol=0, atol=0)


def test_assembly_accepts_a_tied_weight_under_its_alias(tmp_path):
    folder = save_tiny_model(tmp_path, "llama")
    tensors = checkpoint_of(folder)
    tensors["lm_head.weight"] = tensors.pop("model.embed_tokens.weight")
    model = assemble_model(folder, manifest_of(folder), tensors)
    assert model.model.embed_tokens.weight is model.lm_head.weight
    assert model.lm_head.weight.data_ptr() == tensors["lm_head.weight"].data_ptr()


def test_assembly_keeps_bf16_weights_beside_an_fp32_router_bias(tmp_path):
    folder = save_tiny_model(tmp_path, "deepseek_v3")
    tensors = load(folder, torch.bfloat16).state_dict()
    model = assemble_model(folder, manifest_of(folder, torch.bfloat16), tensors)
    torch.testing.assert_close(model.state_dict(), tensors, rtol=0, atol=0)


def test_assembly_keeps_the_generation_settings(tmp_path):
    folder = save_tiny_model(tmp_path, "llama")
    GenerationConfig(eos_token_id=[7, 8]).save_pretrained(folder)
    model = assemble_model(folder, manifest_of(folder), checkpoint_of(folder))
    assert model.generation_config.eos_token_id == [7, 8]


@pytest.mark.parametrize("name", ["lm_head.weight", f"{EXPERTS}.3.up_proj.weight"])
def test_assembly_gives_none_for_a_missing_or_misshapen_tensor(moe, name):
    manifest, tensors = manifest_of(moe), checkpoint_of(moe)
    removed = tensors.pop(name)
    assert assemble_model(moe, manifest, tensors) is None
    assert assemble_model(moe, manifest, tensors | {name: removed.reshape(-1, 64)}) is None


def test_candidate_logprobs_are_those_of_eval_mode_and_leave_no_trace(tmp_path):
    model = load(save_tiny_model(tmp_path, "gpt2", resid_pdrop=0.5))
    expected = model(torch.tensor(PROBE.tokens)[None].long()).logits[0].log_softmax(-1)[:, [0, 5, 15]]
    model.train()
    model.transformer.h[0].eval()
    model.register_forward_pre_hook(lambda *_: torch.rand(1).numel() and None)
    modes, generator = [module.training for module in model.modules()], torch.get_rng_state()
    values = candidate_logprobs(model, PROBE)
    assert values.dtype == np.float32
    np.testing.assert_allclose(values, expected.detach().flatten(), rtol=1e-6)
    assert [module.training for module in model.modules()] == modes
    assert torch.equal(torch.get_rng_state(), generator)


def test_candidate_logprobs_do_not_round_logits_that_share_a_large_offset(tmp_path):
    model = load(
        save_tiny_model(tmp_path, "gpt2", tie_word_embeddings=False, vocab_size=5000), torch.bfloat16
    )
    model.transformer.ln_f.weight.data[0] = 0
    model.transformer.ln_f.bias.data[0] = 1
    model.lm_head.weight.data[:, 0] = -200
    narrow = candidate_logprobs(model, PROBE)
    np.testing.assert_allclose(narrow, candidate_logprobs(model.float(), PROBE), atol=0.01)
    assert not model.lm_head._forward_hooks
