"""After any sequence of updates and sleeps, a real engine computes what a fresh load does, bit for bit."""

import numpy as np
import pytest
import torch
from tiny_models import save_tiny_model
from worker_rig import SHARDED, SHARDINGS, TAGS, WorkerRig

from baton import _messages as wire

LAYOUTS = "canonical", "transposed", "blocked"
DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]


def update_and_sleep(rig):
    seen = set()

    def update(sleep):
        rig.train()
        assert rig.update(sleep=sleep) is None
        rig.assert_serves(rig.fresh_load())
        seen.add(rig.logprobs().tobytes())

    for sleep in False, False, True, True, True:
        update(sleep)
    for _ in range(3):
        before = rig.logprobs()
        rig.do(wire.Sleep(rig.version, TAGS, keep_weights=True))
        rig.do(wire.WakeUp(rig.version, TAGS))
        rig.do(wire.ContinueGeneration(rig.version))
        np.testing.assert_array_equal(rig.logprobs(), before)
    update(sleep=False)
    assert len(seen) == 6


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("hidden", [128, 256], ids=["square_experts", "hidden_twice_the_width"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_logits_equal_a_fresh_load_after_every_update_and_sleep(tmp_path, layout, hidden, device):
    folder = save_tiny_model(tmp_path, hidden_size=hidden, moe_intermediate_size=128)
    with WorkerRig(folder, device, moe_layout=layout) as rig:
        update_and_sleep(rig)


@pytest.mark.parametrize("layout", ["transposed", pytest.param("blocked", marks=pytest.mark.full)])
def test_logits_equal_a_fresh_load_where_a_cut_makes_the_experts_square(tmp_path, layout):
    folder = save_tiny_model(tmp_path, hidden_size=128, moe_intermediate_size=256)
    with WorkerRig(folder, moe_layout=layout, **SHARDED) as rig:
        update_and_sleep(rig)


@pytest.mark.parametrize("sharding", SHARDINGS)
def test_an_fp32_router_bias_arrives_exact_in_a_bf16_model(tmp_path, sharding):
    with WorkerRig(save_tiny_model(tmp_path, "deepseek_v3"), moe_layout="blocked", **sharding) as rig:
        name = "model.layers.1.mlp.gate.e_score_correction_bias"
        bias = rig.model.state_dict()[name]
        bias.copy_(7.001 + 0.001 * torch.arange(8))
        assert bias.bfloat16().unique().numel() == 1
        assert rig.update() is None
        rig.assert_serves(rig.fresh_load())
        assert bias.numpy().tobytes() in rig.arena(rig.ranks - 1)


@pytest.mark.parametrize("sharding", SHARDINGS)
def test_a_tied_head_follows_the_embedding_and_may_not_differ_from_it(tmp_path, sharding):
    with WorkerRig(save_tiny_model(tmp_path, "llama"), digest=False, **sharding) as rig:
        for head in None, "same memory", "equal copy":
            rig.train()
            tensors = rig.model.state_dict()
            if head is None:
                del tensors["lm_head.weight"]
            elif head == "equal copy":
                tensors["lm_head.weight"] = tensors["lm_head.weight"].clone()
            assert rig.update(tensors) is None
            rig.assert_serves(rig.fresh_load())
        tensors["lm_head.weight"][3, 5] += 1
        assert "tied but different: model.embed_tokens.weight (sent again as lm_head" in rig.update(tensors)
        rig.assert_gate_is_shut("tied but different")
