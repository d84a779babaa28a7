"""Quantizing updates through real workers, judged by the bytes in their arenas and by their logits."""

import numpy as np
import pytest
import torch
from engine_shards import parallel
from quantized_checkpoints import fp8_config, int_config
from tiny_models import save_tiny_model
from worker_rig import PROBE, TAGS, UpdateWeights, WorkerRig, fault

from baton import _messages as wire
from baton import kernels

DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]
EXPERTS = "model.layers.1.mlp.experts"
FAULTS = [
    fault("restore", 105, "fail", worker=1),
    fault("finalize", 205, "drop", worker=1),
    fault("copy", 305, "delay", 0.2, worker=1),
    fault("copy", 405, "fail", worker=1),
    fault("copy", 505, "delay", 1, worker=1),
]


def raw(tensor):
    return tensor.contiguous().view(torch.uint8).cpu().numpy().tobytes()


def phases_of(rig):
    ended = [notice for notice in rig.notices if hasattr(notice, "status") and notice.version == rig.version]
    return {notice.phase: notice.status for notice in ended}


@pytest.fixture(scope="module", params=DEVICES)
def started(request, tmp_path_factory):
    """Asymmetric int4, on two ranks that deal out three experts and cut the dense layers."""
    folder = save_tiny_model(
        tmp_path_factory.mktemp("model"), "deepseek_v3", n_routed_experts=3, n_group=1, vocab_size=80
    )
    sizes = parallel(ranks=2, ep=2, mlp_tp=2, lm_head_tp=2, expert_placement="round_robin")
    settings = {"quantization_config": int_config(symmetric=False), "faults": FAULTS, "timeout_s": 8}
    with WorkerRig(folder, request.param, sizes=sizes, sharded_trainer=True, **settings) as rig:
        yield rig


@pytest.fixture
def rig(started):
    started.version = -1
    assert started.update() is None
    return started


def test_a_rank_holds_its_experts_repacked_and_every_experts_scales(rig):
    for sleep in False, True, False:
        rig.train()
        assert rig.update(sleep=sleep) is None
        assert [phases_of(rig)[phase] for phase in ("restore", "copy", "finalize")] == ["ok"] * 3
        rig.assert_serves(rig.served_logprobs())
        for expert, weight in enumerate(rig.model.state_dict()[f"{EXPERTS}.down_proj"]):
            fresh = kernels.quantize_int(weight.bfloat16(), 4, 32, symmetric=False)
            for rank in range(2):
                arena = rig.arena(rank)
                assert (raw(fresh["weight_packed"].T) in arena) == (expert % 2 == rank)
                assert raw(fresh["weight_scale"]) in arena
                assert raw(fresh["weight_zero_point"]) in arena


def test_a_sleep_that_keeps_packed_weights_changes_nothing(rig):
    before = rig.logprobs()
    for _ in range(3):
        rig.do(wire.Sleep(rig.version, TAGS, keep_weights=True))
        rig.do(wire.WakeUp(rig.version, TAGS))
        rig.do(wire.ContinueGeneration(rig.version))
        np.testing.assert_array_equal(rig.logprobs(), before)


def test_a_rank_waits_for_the_scales_of_a_slower_one(rig):
    rig.version = 304
    rig.train()
    assert rig.update() is None
    for weight in rig.model.state_dict()[f"{EXPERTS}.down_proj"]:
        assert raw(kernels.quantize_int(weight.bfloat16(), 4, 32, False)["weight_scale"]) in rig.arena(0)


@pytest.mark.parametrize(("version", "phase"), [(105, "restore"), (405, "copy")])
def test_a_rank_whose_sibling_fails_before_it_quantizes_is_told_why(rig, version, phase):
    rig.version = version - 1
    rig.offer()
    waiting, failed = rig.replies_to(rig.send(UpdateWeights(version)))
    assert "from worker 1, which quantizes other experts: the job's faults asked for" in waiting.message
    assert f"worker 1 failed in phase {phase}" in failed.message
    rig.assert_gate_is_shut("phase copy")


def test_a_rank_whose_sibling_never_quantizes_names_it(rig):
    rig.offer()
    (waiting,) = rig.replies_to(rig.send(UpdateWeights(rig.version), ranks=[0]), [0])
    assert "for the weights from worker 1, which quantizes other experts" in waiting.message
    rig.assert_gate_is_shut("phase copy")


def test_a_rank_that_passed_does_not_open_while_its_sibling_missed_finalize(rig):
    rig.version = 204
    assert "worker 1 failed in phase verify of version 205: digest:" in rig.update()
    rig.assert_gate_is_shut("weight_packed", rank=1)
    passed, _ = rig.replies_to(rig.send(wire.ContinueGeneration(205)))
    assert "for engine rank 1" in passed.message
    rig.assert_gate_is_shut("engine rank 1")


@pytest.mark.parametrize(("value", "word", "version"), [("nan", "a NaN", 1), ("-inf", "an infinity", 505)])
def test_a_value_that_cannot_be_quantized_is_named_and_nothing_is_served(rig, value, word, version):
    """In the second case the other rank asks for scales only after the failure."""
    rig.version = version - 1
    tensors = {name: tensor.clone() for name, tensor in rig.model.state_dict().items()}
    tensors[f"{EXPERTS}.gate_up_proj"][2, 128 + 70, 99] = float(value)
    complaint = f"{EXPERTS}.2.up_proj.weight cannot be quantized: it has {word} at row 70, column 99"
    assert complaint in rig.update(tensors)
    for rank in range(2):
        rig.assert_gate_is_shut(complaint, rank)


@pytest.mark.parametrize("device", DEVICES)
def test_ten_fp8_updates_of_growing_magnitude_each_equal_a_fresh_quantization(tmp_path, device):
    with WorkerRig(save_tiny_model(tmp_path), device, quantization_config=fp8_config()) as rig:
        weight = rig.model.state_dict()[f"{EXPERTS}.down_proj"][5]
        for step in range(10):
            rig.train()
            weight *= 3
            assert rig.update(sleep=step % 3 == 2) is None
            assert [phases_of(rig)[phase] for phase in ("restore", "finalize")] == ["skipped"] * 2
            for part in kernels.quantize_fp8(weight.bfloat16(), (128, 128)).values():
                assert raw(part) in rig.arena()
            np.testing.assert_array_equal(rig.do(PROBE).values, rig.served_logprobs())
