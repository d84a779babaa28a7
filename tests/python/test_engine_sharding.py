"""Engines of several real ranks, against transformers' whole model."""

import numpy as np
import pytest
from engine_ranks import running_ranks
from engine_rig import expected_logprobs, generate, ints, sample
from engine_shards import VOCABULARY, Weights, parallel
from transformers import AutoConfig

from baton._engine.support import SPLITTABLE_FAMILIES, parallel_obstacle
from baton._messages import Fp8Scheme, IntScheme, Logprobs
from baton._model.logprobs import candidate_logprobs

TEXT = np.random.default_rng(0).integers(VOCABULARY, size=30)
PROBE = Logprobs(ints([0, VOCABULARY - 1, *TEXT]), ints(range(VOCABULARY)))
SAMPLES = [sample(TEXT[seed : 2 * seed + 1], seed) for seed in range(4)]

INDEXER = {"index_topk": 8, "index_head_dim": 16, "index_n_heads": 2}
# A family's tiny model, as changes to that of a family in tiny_models.
FAMILIES = {
    "deepseek_v2": {"like": "deepseek_v3", "q_lora_rank": None, "n_shared_experts": 2},
    "deepseek_v3": {"attention_bias": True},
    "deepseek_v32": {"like": "deepseek_v3", **INDEXER},
    "glm4_moe": {
        "like": "llama",
        "first_k_dense_replace": 1,
        "n_routed_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 64,
        "use_qk_norm": True,
        "attention_bias": True,
    },
    "glm_moe_dsa": {"like": "deepseek_v3", **INDEXER},
    "llama": {"attention_bias": True, "mlp_bias": True},
    "mistral": {},
    "mixtral": {},
    "olmoe": {"like": "llama", "num_experts_per_tok": 2, "tie_word_embeddings": False},
    "qwen2": {"like": "llama", "num_key_value_heads": 1},
    "qwen2_moe": {"like": "qwen3_moe", "shared_expert_intermediate_size": 64, "mlp_only_layers": [1]},
    "qwen3": {"like": "llama", "head_dim": 16, "num_key_value_heads": 4},
    "qwen3_5_moe_text": {"like": "qwen3_next"},
    "qwen3_moe": {},
}


def tiny(folder, family, **changes):
    return Weights(folder, family, **(FAMILIES[family] | changes))


def check_against_whole_model(weights, sizes):
    with running_ranks(sizes) as ranks:
        probes, (first, *others) = ranks.start(weights).call(PROBE), ranks.call(generate(SAMPLES, 3))
    for probe in probes:
        np.testing.assert_allclose(probe.values, candidate_logprobs(weights.reference, PROBE), atol=2e-4)
    for row, result in enumerate(first.samples):
        np.testing.assert_allclose(result.logprobs, expected_logprobs(weights.reference, result), atol=2e-4)
        for other in others:
            np.testing.assert_array_equal(other.samples[row].response, result.response)
            np.testing.assert_array_equal(other.samples[row].logprobs, result.logprobs)


@pytest.mark.parametrize("family", SPLITTABLE_FAMILIES)
def test_each_family_that_may_be_cut_gives_its_own_logits(tmp_path, family):
    check_against_whole_model(tiny(tmp_path, family), parallel(2, tp=2))


@pytest.mark.parametrize(
    ("family", "changes", "sizes"),
    [
        pytest.param("deepseek_v3", {}, parallel(2, ep=2, mlp_tp=2), id="dense first layer"),
        pytest.param("qwen3_moe", {}, parallel(4, tp=4), id="more ranks than KV heads"),
        pytest.param(
            "glm4_moe",
            {"tie_word_embeddings": False},
            parallel(8, tp=2, ep=4, mlp_tp=2, o_proj_tp=4, lm_head_tp=8, embedding_tp=1),
            id="four finer sizes",
        ),
        pytest.param(
            "llama",
            {},
            parallel(4, tp=2, o_proj_tp=1, mlp_tp=4, lm_head_tp=2, embedding_tp=4),
            id="tied head cut two ways",
        ),
        pytest.param("qwen2", {}, parallel(2, o_proj_tp=2), id="o_proj alone"),
        pytest.param("qwen3_moe", {}, parallel(3, ep=3), id="uneven experts"),
        pytest.param("mixtral", {"num_local_experts": 2}, parallel(3, ep=3), id="a rank without experts"),
        pytest.param("olmoe", {"num_experts": 4}, parallel(2, ep=2), id="experts of another family"),
    ],
)
def test_any_mix_of_sizes_gives_the_whole_models_logits(tmp_path, family, changes, sizes):
    check_against_whole_model(tiny(tmp_path, family, **changes), sizes)


@pytest.mark.parametrize(
    ("scheme", "sizes"),
    [
        (IntScheme(4, 32, symmetric=False), parallel(2, tp=2)),
        (IntScheme(8, None, symmetric=False), parallel(2, tp=2)),
        (Fp8Scheme((32, 16), ue8m0=False), parallel(2, tp=2)),
        (Fp8Scheme(None, ue8m0=False), parallel(2, tp=2, ep=2)),
        (IntScheme(4, 32, symmetric=False), parallel(3, ep=3, expert_placement="round_robin")),
    ],
    ids=str,
)
def test_quantized_pieces_give_the_logits_of_the_dequantized_whole(tmp_path, scheme, sizes):
    check_against_whole_model(tiny(tmp_path, "qwen2_moe", scheme=scheme), sizes)


@pytest.mark.parametrize(
    ("family", "sizes", "layout"),
    [("deepseek_v3", parallel(2, tp=2, ep=2), "blocked"), ("qwen3_moe", parallel(2, tp=2), "transposed")],
)
def test_a_cut_seldom_changes_a_rounding(tmp_path, family, sizes, layout):
    weights = tiny(tmp_path, family, dtype="bfloat16")
    texts = [Logprobs(ints(pair), PROBE.candidates) for pair in TEXT[:16].reshape(-1, 2)]
    with running_ranks(sizes, layout=layout) as ranks:
        ranks.start(weights)
        errors = [ranks.call(text)[1].values - candidate_logprobs(weights.reference, text) for text in texts]
    assert np.median(np.abs(errors).max(axis=1)) < 1e-4


def test_a_family_that_no_test_has_cut_is_refused():
    assert parallel_obstacle(AutoConfig.for_model("olmoe"), {"ranks": 2, "tp": 1, "ep": 2}) is None
    assert parallel_obstacle(AutoConfig.for_model("llama"), {"ranks": 2, "tp": 2}) is None
    key, reason = parallel_obstacle(AutoConfig.for_model("olmo2"), {"ranks": 2, "tp": 1, "mlp_tp": 2})
    assert (key, "'olmo2'" in reason) == ("mlp_tp", True)
