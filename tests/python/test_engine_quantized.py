"""One rank computing from the arena's quantized arrays."""

import numpy as np
import pytest
import torch
import torch.distributed as dist
from engine_rig import DEVICES, Rig, ints, plan_arena, sample
from engine_shards import VOCABULARY, Weights, parallel
from msgspec.structs import replace

from baton._channel import RequestError
from baton._messages import ContinueGeneration, Fp8Scheme, IntScheme, Logprobs
from baton._model.logprobs import candidate_logprobs

PROBE = Logprobs(ints(np.random.default_rng(0).integers(VOCABULARY, size=8)), ints(range(VOCABULARY)))
INT4 = IntScheme(4, 32, symmetric=True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("family", "scheme", "config"),
    [
        ("qwen3_moe", INT4, {}),
        ("mixtral", IntScheme(8, 64, symmetric=False), {}),
        ("llama", IntScheme(4, None, symmetric=False), {"intermediate_size": 100}),
        ("deepseek_v3", Fp8Scheme((48, 48), ue8m0=True), {}),
        ("qwen3_moe", Fp8Scheme(None, ue8m0=False), {}),
    ],
    ids=str,
)
def test_logits_equal_those_of_the_dequantized_weights_after_each_update(
    tmp_path, family, scheme, config, device
):
    versions = [Weights(tmp_path, family, "bfloat16", scheme, seed=seed, **config) for seed in range(2)]
    rig = Rig.over(*versions[0].load(parallel(), device=device))
    for weights in versions:
        rig.arena.copy_(weights.load(parallel())[1])
        expected = candidate_logprobs(weights.reference.to(device), PROBE)
        np.testing.assert_array_equal(rig.call(PROBE).values, expected)
    assert not dist.is_initialized()


def test_decoding_equals_that_of_an_engine_with_the_dequantized_weights(tmp_path):
    weights = Weights(tmp_path, "qwen3_moe", "bfloat16", INT4)
    weights.reference.save_pretrained(tmp_path)
    quantized, plain = Rig.over(*weights.load(parallel(), layout="blocked")), Rig(str(tmp_path), "bfloat16")
    quantized.call(ContinueGeneration(0))
    samples = [sample(range(1, 2 + seed), seed) for seed in range(4)]
    np.testing.assert_array_equal(
        [result.logprobs for result in quantized.run(samples)],
        [result.logprobs for result in plain.start().run(samples)],
    )


def test_packed_words_that_were_not_finalized_give_wrong_logits(tmp_path):
    weights = Weights(tmp_path, "qwen3_moe", "bfloat16", INT4)
    values = Rig.over(*weights.load(parallel(), finalize=False)).call(PROBE).values
    assert np.abs(values - candidate_logprobs(weights.reference, PROBE)).mean() > 0.5


def test_a_load_that_lacks_what_it_needs_is_refused(tmp_path):
    weights = Weights(tmp_path, "llama")
    with pytest.raises(RequestError, match="2 ranks need a rendezvous"):
        Rig.over(*weights.load(parallel(2)))
    load, size = plan_arena(weights.folder)
    load.manifest.parameters[1] = spec = replace(load.manifest.parameters[1], scheme=INT4)
    with pytest.raises(RequestError, match=f"{spec.name} has a scheme"):
        Rig.over(load, torch.zeros(size, dtype=torch.uint8))
