"""Weights that a trainer keeps in shared memory, which its worker reads where they lie."""

import pytest
import torch
from quantized_checkpoints import int_config
from tiny_models import save_tiny_model
from worker_rig import WorkerRig, fault

from baton._publisher import Publisher


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("model"))


def is_staged(rig, tensors=None):
    """Updates, and says whether anything went through the staging buffer."""
    with rig.memory("staging") as staging:
        staging.zero_()
        assert rig.update(tensors) is None
        return bool(staging.any())


@pytest.mark.parametrize(
    "settings", [{"moe_layout": "blocked"}, {"quantization_config": int_config()}], ids=["blocked", "int4"]
)
def test_they_give_the_same_bytes_and_are_not_staged(folder, settings):
    with WorkerRig(folder, faults=[fault("copy", 3, "corrupt")], **settings) as rig:
        assert is_staged(rig)
        staged = rig.arena()
        original = {name: tensor.clone().share_memory_() for name, tensor in rig.model.state_dict().items()}
        rig.model.share_memory()
        rig.train()
        assert not is_staged(rig)
        assert rig.arena() != staged
        rig.assert_serves(rig.served_logprobs())

        rig.model.load_state_dict(original)
        assert not is_staged(rig, original)
        assert rig.arena() == staged

        assert "different from what the trainer sent" in rig.update()
        assert all(map(torch.equal, rig.model.state_dict().values(), original.values()))
        assert is_staged(rig, original | {"model.norm.weight": original["model.norm.weight"].clone()})


def test_memory_that_takes_the_place_of_other_memory_is_not_mistaken_for_it(folder):
    # With no digest and no probe, nothing else would notice.
    with WorkerRig(folder, digest=False, probe=None) as rig:
        for _ in range(4):
            rig.train()
            copies = {name: tensor.clone().share_memory_() for name, tensor in rig.model.state_dict().items()}
            assert not is_staged(rig, copies)
            rig.assert_serves(rig.fresh_load())
            rig._publishers[0].release()
            del copies

        # As after a roll-back, when a new trainer meets the old worker.
        for _ in range(2):
            rig._publishers[0] = Publisher(torch.device("cpu"), 1)
            rig.train()
            copies = {name: tensor.clone().share_memory_() for name, tensor in rig.model.state_dict().items()}
            assert not is_staged(rig, copies)
            rig.assert_serves(rig.fresh_load())
