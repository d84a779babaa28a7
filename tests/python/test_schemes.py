"""From a quantization_config to each parameter's scheme."""

import copy
import functools

import pytest
import torch
from quantized_checkpoints import fp8_config, int_config
from tiny_models import save_tiny_model
from torch import nn

from baton._messages import Fp8Scheme, IntScheme
from baton._model.manifest import build_manifest
from baton._model.skeleton import build_skeleton
from baton._quantization.schemes import apply_schemes
from baton._quantization.selection import SchemeError

INT4 = IntScheme(4, 32, True)
Q_PROJ = "model.layers.0.self_attn.q_proj"


@pytest.fixture(scope="module")
def skeleton_of(tmp_path_factory):
    @functools.cache
    def build(family):
        return build_skeleton(save_tiny_model(tmp_path_factory.mktemp("model"), family), torch.bfloat16)

    return build


@pytest.fixture(scope="module")
def schemes_of(skeleton_of):
    def by_module(config, family="deepseek_v3", stored=()):
        skeleton = skeleton_of(family)
        specs = apply_schemes(build_manifest(skeleton), skeleton, config, stored).parameters
        return {t.name.removesuffix(".weight"): s.scheme for s in specs for t in s.tensors if s.scheme}

    return by_module


def groups(*pairs, ignore=()):
    named = {f"g{i}": {"targets": targets, "weights": weights} for i, (targets, weights) in enumerate(pairs)}
    return int_config(ignore=ignore) | {"config_groups": named}


def with_group(**fields):
    config = int_config()
    config["config_groups"]["group_0"] |= fields
    return config


def with_a_linear_per_expert(skeleton):
    """The model as its checkpoint shows it, which is the form that the library quantizes."""
    model = copy.deepcopy(skeleton)
    for spec in build_manifest(skeleton).parameters:
        for tensor in spec.tensors if spec.role != "plain" else []:
            parent = model
            *path, leaf, _ = tensor.name.split(".")
            for part in path:
                if not hasattr(parent, part):
                    parent.add_module(part, nn.Module())
                parent = getattr(parent, part)
            vars(parent)["_modules"][leaf] = nn.Linear(*tensor.shape[::-1], bias=False, device="meta")
    return model


A, B = {"num_bits": 4, "group_size": 32}, {"num_bits": 8, "strategy": "channel", "symmetric": False}
C = {"group_size": 16, "actorder": "weight", "observer": "mse"}


@pytest.mark.parametrize("family", ["deepseek_v3", "mixtral"])
@pytest.mark.parametrize(
    "config",
    [
        groups((["Linear"], A)),
        groups((["Linear"], A), ignore=["lm_head", "re:.*self_attn.*", r"re:.*mlp\.(gate|up|down)_proj.*"]),
        groups((["Linear"], A), ignore=["o_proj", "re:self_attn", "model.layers.0", "re:model.layers.1"]),
        groups((["Linear"], A), ignore=["re:.*experts.*(down_proj|w2)$", "re:.*mlp.gate$"]),
        groups((["re:.*"], {"group_size": -1})),
        groups((["re:.*"], A), ignore=["Embedding"]),
        groups((["Module"], A), (["Linear"], B), (["lm_head"], C)),
        groups((["re:.*o_proj"], A), (["re:.*attn"], B), (["model.layers.0.self_attn.o_proj"], C)),
        groups((["Linear", "Embedding"], A), (["Linear", "re:nothing"], B), (["re:.*experts"], C)),
        int_config() | {"config_groups": {"W4A16": ["lm_head"], "w8a16": ["re:.*experts"]}},
        int_config() | {"config_groups": {"W4A16_ASYM": ["re:.*experts"], "UNQUANTIZED": ["re:.*1.*shared"]}},
    ],
)
def test_targets_and_ignore_choose_what_the_library_chooses(skeleton_of, schemes_of, family, config):
    library = pytest.importorskip("compressed_tensors.quantization")
    model = with_a_linear_per_expert(skeleton_of(family))
    library.apply_quantization_config(model, library.QuantizationConfig(**copy.deepcopy(config)))
    expected = {}
    for name, module in model.named_modules():
        if args := getattr(getattr(module, "quantization_scheme", None), "weights", None):
            size = args.group_size if args.strategy == "group" else None
            expected[name] = IntScheme(args.num_bits, size, args.symmetric)
    assert schemes_of(config, family) == expected != {}


@pytest.mark.parametrize("config", [None, {}, {"quant_method": "awq", "bits": 4}, {"note": 1}])
def test_empty_and_unknown_configs_quantize_nothing(schemes_of, config):
    assert schemes_of(config) == {}


@pytest.mark.parametrize(
    ("config", "scheme"),
    [
        (fp8_config(fmt="e4m3", activation_scheme="dynamic"), Fp8Scheme((128, 128), False)),
        (fp8_config((64, 32), scale_fmt="ue8m0"), Fp8Scheme((64, 32), True)),
        ({"quant_method": "fp8"}, Fp8Scheme(None, False)),
    ],
)
def test_fp8_takes_the_projections_and_nothing_else(schemes_of, config, scheme):
    schemes = schemes_of(config, "qwen3_next")
    assert list(schemes.values()) == [scheme] * len(schemes)
    assert {name.rpartition(".")[2] for name in schemes} == {
        f"{kind}_proj" for kind in ("q", "k", "v", "o", "gate", "up", "down", "out")
    } | {"in_proj_qkvz"}


@pytest.mark.parametrize("key", ["modules_to_not_convert", "ignored_layers"])
@pytest.mark.parametrize(
    ("entry", "left_out"),
    [
        ("model.layers.0.mlp.gate", "nothing"),
        ("model.layers.0.mlp.gate_proj", "0.mlp.gate_proj"),
        ("model.layers.0.mlp.gate_proj.weight", "0.mlp.gate_proj"),
        ("model.language_model.layers.0.mlp", "0.mlp."),
        ("o_proj", "o_proj"),
        ("experts", ".experts."),
        ("model.layers.*.self_attn", "self_attn"),
        ("re:.*shared", "shared"),
    ],
)
def test_fp8_exclusions_match_whole_parts_of_a_name_or_are_patterns(schemes_of, key, entry, left_out):
    everything = schemes_of(fp8_config())
    assert list(schemes_of(fp8_config(**{key: [entry]}))) == [n for n in everything if left_out not in n]


def test_the_scales_of_an_fp8_checkpoint_decide_what_is_fp8(schemes_of):
    gate, experts = "model.layers.0.mlp.shared_expert_gate", "model.layers.1.mlp.experts"
    stored = [f"{gate}.weight_scale_inv", f"{experts}.down_proj_scale_inv", "lm_head.weight_scale_inv"]
    schemes = schemes_of(fp8_config(), "qwen3_next", stored)
    assert {name for name in schemes if not name.startswith(experts)} == {gate}
    assert f"{experts}.7.down_proj" in schemes
    assert schemes_of(fp8_config(), stored=["model.layer_scale"]) == schemes_of(fp8_config())


def test_names_of_the_multimodal_checkpoint_match_the_language_model(schemes_of):
    targets = ["model.language_model.layers.0.self_attn.q_proj", "language_model.lm_head"]
    assert schemes_of(int_config(targets, ignore=[]), "qwen3_moe") == {Q_PROJ: INT4, "lm_head": INT4}


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (int_config() | {"format": "float-quantized"}, 'format is "float-quantized"'),
        (with_group(format="nvfp4-pack-quantized"), 'group_0.format is "nvfp4'),
        (int_config(actorder="group"), 'weights.actorder is "group"'),
        (int_config(actorder=True), "weights.actorder is true"),
        (with_group(input_activations={"num_bits": 8}), "group_0.input_activations is"),
        (with_group(output_activations={}), "group_0.output_activations is"),
        (int_config() | {"kv_cache_scheme": {"num_bits": 8}}, "kv_cache_scheme is"),
        (int_config() | {"sparsity_config": {"format": "sparse-bitmask"}}, "sparsity_config.format is"),
        (int_config() | {"transform_config": {"config_groups": {}}}, "transform_config is"),
        (int_config() | {"config_groups": {"W8A8": ["Linear"]}}, 'config_groups.W8A8 is "W8A8"'),
        (int_config(num_bits=3), "num_bits is 3, and Baton supports only 4 or 8"),
        (int_config(type="float"), 'type is "float"'),
        (int_config(strategy="tensor"), 'strategy is "tensor"'),
        (int_config(group_size=None), "one scale per tensor"),
        (int_config(strategy="channel"), "group_size is 32"),
        (int_config(group_size=0), "group_size, not 0"),
        (int_config(dynamic=True), "dynamic is true"),
        (int_config(scale_dtype="torch.float32"), "scale_dtype is"),
        (int_config(group_size=48), f"48 does not divide the 128 columns of {Q_PROJ}.weight"),
        (int_config(["linear"]), "none of the model's 69 tensors"),
        (int_config(ignore=["re:.*"]), "none of the model's"),
        (int_config(["Linear", "model.layers.0.mlp.gate"]), "mlp.gate is neither a linear layer nor"),
        (int_config(ignore=["re:*mlp"]), r"'re:\*mlp' is not a regular expression"),
        (int_config(symmetric="false"), "Expected `bool`, got `str` - at `symmetric`"),
        (int_config(group_size="32"), "at `group_size`"),
        (int_config() | {"ignore": "lm_head"}, "at `ignore`"),
        (int_config(symetric=False), "'symetric'; did you mean 'symmetric'"),
        (int_config() | {"ignores": []}, "did you mean 'ignore'"),
        (with_group(weight={}), "did you mean 'weights'"),
        (with_group(weights=None), "none of the model's"),
        (int_config() | {"quant_method": "compressed_tensors"}, "did you mean 'compressed-tensors'"),
        ({"config_groups": {}}, "add quant_method: compressed-tensors"),
        ({"quant_method": "FP8"}, "did you mean 'fp8'"),
        ({"quant_metod": "fp8"}, "needs a quant_method"),
        (
            int_config(ignore=[r"re:.*experts\.3\."]),
            r"experts\.3\.gate_proj\.weight unquantized, but both are",
        ),
        (fp8_config(ignored_layers=["up_proj"]), r"be FP8 and \S*experts\.0\.up_proj\.weight unquantized"),
        (fp8_config(activation_scheme="static"), 'activation_scheme is "static"'),
        (fp8_config(fmt="e5m2"), 'fmt is "e5m2"'),
        (fp8_config(scale_fmt="e8m0"), 'scale_fmt is "e8m0"'),
        (fp8_config(None, scale_fmt="ue8m0"), "without weight_block_size"),
        (fp8_config((128,)), "length 2.*`weight_block_size`"),
        (fp8_config((128, 0)), r"`weight_block_size\[1\]`"),
        (fp8_config(None, block_size=[128, 128]), "did you mean 'weight_block_size'"),
        (fp8_config(modules_to_not_convert=["*.gate"]), "not a regular expression"),
        (fp8_config(modules_to_not_convert=["model"]), "none of the model's"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused_with_its_cause(schemes_of, config, cause):
    with pytest.raises(SchemeError, match=cause):
        schemes_of(config, "qwen3_moe")


@pytest.mark.parametrize(("target", "module"), [("Linear", "lm_head"), ("Embedding", "model.embed_tokens")])
def test_neither_side_of_a_tie_can_be_quantized(schemes_of, target, module):
    with pytest.raises(SchemeError, match=f"lm_head.weight is tied to .*; leave {module} out"):
        schemes_of(int_config([target], ignore=[]), "llama")


@pytest.mark.parametrize("config", [int_config(), fp8_config()])
def test_experts_with_no_matrices_of_their_own_are_refused_and_not_skipped(schemes_of, config):
    with pytest.raises(SchemeError, match=r"experts.gate_up_proj is \[4, 128, 256\], and only matrices"):
        schemes_of(config, "gpt_oss")
    key = "ignore" if "ignore" in config else "ignored_layers"
    assert Q_PROJ in schemes_of(config | {key: ["re:.*experts"]}, "gpt_oss")
