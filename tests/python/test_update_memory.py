"""Memory and addresses across updates and sleeps, as the system sees them."""

from pathlib import Path

import pytest
import torch
from quantized_checkpoints import int_config
from tiny_models import save_tiny_model
from worker_rig import SHARDINGS, TAGS, WorkerRig

from baton import _messages as wire
from baton._offload import Offloader


def shared_mappings(process):
    """The size of each of Baton's shared buffers that the process maps, by address."""
    lines = Path(f"/proc/{process.pid}/maps").read_text().splitlines()
    ranges = [[int(end, 16) for end in line.split()[0].split("-")] for line in lines if "memfd:baton" in line]
    return {start: end - start for start, end in ranges}


def kernel_figure(file, name):
    line = next(line for line in Path(file).read_text().splitlines() if line.startswith(name))
    return int(line.split()[1]) * 1024


def memory_in_use(device):
    if device == "cpu":
        return kernel_figure("/proc/meminfo", "Shmem:")
    free, total = torch.cuda.mem_get_info()
    return total - free


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_sleep_returns_the_arena_to_the_system(tmp_path, device):
    folder = save_tiny_model(tmp_path, "llama", vocab_size=500_000)
    with WorkerRig(folder, device, probe=None) as rig:
        arena = 2 * rig.model.num_parameters()
        assert rig.update() is None
        for keep in True, False:
            awake = memory_in_use(device)
            rig.do(wire.Sleep(rig.version, TAGS, keep_weights=keep))
            returned = awake - memory_in_use(device)
            print(f"sleep returned {returned / arena:.1%} of an arena of {arena} bytes")
            assert returned >= 0.95 * arena
            rig.do(wire.WakeUp(rig.version, TAGS))


@pytest.mark.gpu
def test_running_out_of_memory_at_wake_says_how_much_is_free_and_keeps_the_gate_shut(tmp_path):
    with WorkerRig(save_tiny_model(tmp_path, "llama", vocab_size=500_000), "cuda:0", probe=None) as rig:
        assert rig.update() is None
        rig.do(wire.Sleep(1, TAGS))
        hog = torch.empty(torch.cuda.mem_get_info()[0] - (64 << 20), dtype=torch.uint8, device="cuda")
        error = rig.ask(wire.WakeUp(1, ["weights"]))
        del hog
        torch.cuda.empty_cache()
        assert "failed in phase wake" in error.message
        assert "MiB are free: out of memory" in error.message
        rig.assert_gate_is_shut("phase wake")
        assert rig.update(sleep=True) is None


@pytest.mark.parametrize("sharding", SHARDINGS)
def test_addresses_and_descriptors_stay_the_same_over_twenty_updates_and_sleeps(tmp_path, sharding):
    # A sharded worker also maps its workbench and its sibling's staging buffer.
    settings = {"quantization_config": int_config()} if sharding else {"moe_layout": "blocked"}
    with WorkerRig(save_tiny_model(tmp_path), **settings, **sharding) as rig:
        assert rig.update(sleep=True) is None
        processes = rig.worker, rig.engine
        before = [(shared_mappings(process), process.num_fds()) for process in processes]
        assert [len(mappings) for mappings, _ in before] == [4 if sharding else 2, 1]
        for turn in range(20):
            rig.train()
            assert rig.update(sleep=turn % 4 != 0) is None
            assert [(shared_mappings(process), process.num_fds()) for process in processes] == before
        rig.assert_serves(rig.served_logprobs())


@pytest.mark.parametrize("sharding", SHARDINGS)
def test_a_tensor_far_larger_than_the_bucket_moves_exactly_through_bounded_staging(tmp_path, sharding):
    # The down projection is 1 MiB in the trainer, and each of its rows is two buckets wide.
    folder = save_tiny_model(tmp_path, "llama", intermediate_size=2048)
    with WorkerRig(folder, bucket_bytes=4096, **sharding) as rig:
        assert rig.update() is None
        rig.assert_serves(rig.fresh_load())
        assert min(shared_mappings(rig.worker).values()) == (4 if sharding else 2) * 4096


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_a_sleeping_trainer_returns_its_memory_and_wakes_as_it_was(tmp_path, device):
    def held():
        return (
            kernel_figure("/proc/self/status", "VmRSS:") if device == "cpu" else torch.cuda.memory_reserved()
        )

    def trained(model, optimizer):
        model(torch.ones(4096, device=device)).square().sum().backward()
        optimizer.step()
        return model, optimizer

    def build():
        torch.manual_seed(0)
        model = torch.nn.Linear(4096, 4096, device=device)
        model.register_buffer("first_row", model.weight.data[0].data)
        return trained(model, torch.optim.Adam(model.parameters()))

    expected = trained(*build())[0].weight.detach().cpu()
    model, optimizer = build()
    offloader = Offloader(torch.device(device), str(tmp_path))
    offloader.modules, offloader.optimizer = [model], optimizer
    for tag, copies in ("optimizer", 3), ("weights", 1):
        awake = held()
        offloader.sleep(tag)
        assert awake - held() >= 0.95 * copies * model.weight.nbytes
    offloader.wake("weights")
    offloader.wake("optimizer")
    trained(model, optimizer)
    assert torch.equal(model.weight.cpu(), expected)
    assert torch.equal(model.first_row, model.weight[0])
