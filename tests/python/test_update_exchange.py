"""Updates in which every worker both sends and receives."""

import pytest
from engine_shards import parallel
from tiny_models import save_tiny_model
from worker_rig import WorkerRig


@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.full), pytest.param("cuda:0", marks=pytest.mark.gpu)]
)
def test_four_ranks_exchange_pieces_through_one_hardware_queue(tmp_path, monkeypatch, device):
    """Megatron asks for this setting. Without it, streams share queues once there are more than eight."""
    monkeypatch.setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1")
    settings = {"sizes": parallel(ranks=4, ep=4), "sharded_trainer": True, "bucket_bytes": 1 << 17}
    with WorkerRig(save_tiny_model(tmp_path), device, timeout_s=40, **settings) as rig:
        for _ in range(3):
            rig.train()
            assert rig.update() is None
            rig.assert_serves(rig.fresh_load())
