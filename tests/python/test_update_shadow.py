"""Updates beside generation, with a real worker and engine."""

import numpy as np
import pytest
from quantized_checkpoints import int_config
from tiny_models import save_tiny_model
from worker_rig import SHARDED, Status, Updated, UpdateWeights, WorkerRig, fault, shared_mappings

from baton import _messages as wire

FAULTS = [fault("copy", 101, "corrupt"), fault("finalize", 201, "corrupt"), fault("finalize", 301, "drop")]
RIGS = [
    pytest.param({"moe_layout": "blocked"}, id="blocked"),
    pytest.param({"quantization_config": int_config()}, id="int4", marks=pytest.mark.full),
    pytest.param({"moe_layout": "blocked"} | SHARDED, id="sharded", marks=pytest.mark.full),
    pytest.param({"moe_layout": "blocked", "device": "cuda:0"}, id="cuda", marks=pytest.mark.gpu),
]


@pytest.fixture(scope="module", params=RIGS)
def rig(request, tmp_path_factory):
    folder = save_tiny_model(tmp_path_factory.mktemp("model"), max_position_embeddings=4096)
    with WorkerRig(folder, shadow=True, faults=FAULTS, **request.param) as rig:
        assert rig.update() is None
        yield rig


def fill_shadow(rig, version=None):
    rig.version = rig.version if version is None else version - 1
    rig.train()
    rig.hold()
    return rig.ask(UpdateWeights(rig.version))


def test_the_old_version_serves_until_the_swap_and_the_new_one_after_it(rig):
    for _ in range(3):
        old = rig.logprobs()
        assert isinstance(fill_shadow(rig), Updated)
        np.testing.assert_array_equal(rig.logprobs(), old)
        rig.do(wire.ContinueGeneration(rig.version))
        rig.assert_serves(rig.served_logprobs())
        assert not np.array_equal(rig.logprobs(), old)


@pytest.mark.parametrize("rehearsed", FAULTS, ids=lambda each: f"{each['at']}-{each['action']}")
def test_a_version_that_fails_is_never_swapped_in(rig, rehearsed):
    old, served = rig.logprobs(), rig.do(Status()).version
    assert "digest: different" in fill_shadow(rig, rehearsed["version"]).message
    (refusal,) = rig.replies_to(rig.send(wire.ContinueGeneration(rig.version), ranks=[0]), [0])
    assert refusal.message == f"the engine holds version {served}, not {rig.version}"
    np.testing.assert_array_equal(rig.logprobs(), old)
    assert isinstance(fill_shadow(rig), Updated)
    rig.do(wire.ContinueGeneration(rig.version))
    rig.assert_serves(rig.served_logprobs())


def test_a_sample_goes_on_across_a_swap_and_each_token_names_its_version(rig):
    old = rig.version
    request = rig.send(rig.generate(count=1, tokens=4000))
    # A later sample shares its decoding steps with that one.
    rig.do(rig.generate(count=1))
    assert isinstance(fill_shadow(rig), Updated)
    rig.do(wire.ContinueGeneration(rig.version))
    rig.do(rig.generate(count=1))
    rig.do(wire.PauseGeneration(rig.version, abort=True))
    (sample,) = rig.reply_to(request).samples
    rig.do(wire.ContinueGeneration(rig.version))
    versions = sample.versions.tolist()
    assert versions == sorted(versions)
    assert set(versions) == {old, rig.version}
    swap = next(
        each for each in rig.notices if isinstance(each, wire.Swapped) and each.version == rig.version
    )
    assert swap.recomputed_tokens == len(sample.prompt) + versions.count(old) - 1


def test_swaps_leave_no_mapping_behind(rig):
    counts = []
    for _ in range(6):
        assert isinstance(fill_shadow(rig), Updated)
        rig.do(wire.ContinueGeneration(rig.version))
        counts.append([len(shared_mappings(process)) for process in (rig.worker, rig.engine)])
    assert counts[-1] == counts[1]
