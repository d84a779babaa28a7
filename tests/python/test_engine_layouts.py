"""Experts computed from the arena's bytes in each runtime layout."""

import numpy as np
import pytest
from engine_rig import BOTH, DEVICES, Rig, fresh_load, ints, sample
from tiny_models import save_tiny_model

from baton._messages import Logprobs, PauseGeneration, Sleep, WakeUp
from baton._model.logprobs import candidate_logprobs

PROBE = Logprobs(ints(np.random.default_rng(0).integers(16, size=32)), ints(range(16)))
SHAPES = [
    ("qwen3_moe", {"hidden_size": 128}),
    ("qwen3_moe", {"hidden_size": 256}),
    ("qwen3_moe", {"hidden_size": 192, "moe_intermediate_size": 256}),
    ("mixtral", {}),
    ("deepseek_v3", {}),
]
FORMS = [
    ("bfloat16", "canonical"),
    ("bfloat16", "transposed"),
    ("bfloat16", "blocked"),
    ("float32", "transposed"),
]


def probe_error(engine, trainer):
    engine, trainer = (values.reshape(len(PROBE.tokens), -1) for values in (engine, trainer))
    engine, trainer = (rows - rows.mean(1, keepdims=True) for rows in (engine, trainer))
    return np.median(np.linalg.norm(engine - trainer, axis=1) / np.linalg.norm(trainer, axis=1))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "layout"), FORMS)
@pytest.mark.parametrize(("family", "sizes"), SHAPES)
def test_logits_equal_a_fresh_load_after_each_update(tmp_path, family, sizes, dtype, layout, device):
    rig = Rig(save_tiny_model(tmp_path / "0", family, **sizes), dtype, layout, device=device).start()
    rig.call(PauseGeneration(0))
    np.testing.assert_array_equal(rig.call(PROBE).values, candidate_logprobs(rig.reference, PROBE))
    for version, sleeps in [(1, True), (2, False)]:
        model = fresh_load(save_tiny_model(tmp_path / str(version), family, version, **sizes), dtype, device)
        if sleeps:
            rig.call(Sleep(version, BOTH))
            rig.call(WakeUp(version, BOTH))
        rig.write(model)
        np.testing.assert_array_equal(rig.call(PROBE).values, candidate_logprobs(model, PROBE))


@pytest.mark.parametrize("device", DEVICES)
def test_every_layout_generates_the_same_bits(tmp_path, device):
    folder, samples = save_tiny_model(tmp_path), [sample(range(1, 2 + seed), seed) for seed in range(8)]
    canonical, transposed, blocked = (
        [result.logprobs for result in Rig(folder, "bfloat16", layout, device=device).start().run(samples)]
        for layout in ("canonical", "transposed", "blocked")
    )
    np.testing.assert_array_equal(transposed, canonical)
    np.testing.assert_array_equal(blocked, canonical)


@pytest.mark.parametrize("layout", ["transposed", "blocked"])
@pytest.mark.parametrize("seed", range(3))
def test_the_probe_tells_a_missed_finalize_from_rounding(tmp_path, layout, seed):
    folder = save_tiny_model(tmp_path, seed=seed)
    trainer = candidate_logprobs(fresh_load(folder), PROBE)
    rig = Rig(folder, "bfloat16", layout).start()
    assert probe_error(rig.call(PROBE).values, trainer) < 0.02
    rig.write(rig.reference, finalize=False)
    assert probe_error(rig.call(PROBE).values, trainer) > 0.06
