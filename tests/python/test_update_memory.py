"""Memory and addresses across updates and sleeps, as the system sees them."""

import gc
import logging
from contextlib import nullcontext
from pathlib import Path

import psutil
import pytest
import torch
from quantized_checkpoints import int_config
from tiny_models import save_tiny_model
from worker_rig import SHARDINGS, TAGS, Status, WorkerRig, fault, shared_mappings

from baton import _messages as wire
from baton._offload import Offloader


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


def test_an_update_after_a_sleep_that_poisoned_all_freed_memory_gives_the_reference_logits(
    tmp_path, monkeypatch
):
    # The allocator then overwrites all that it frees or hands out, a rotary table included.
    monkeypatch.setenv("MALLOC_PERTURB_", "128")
    with WorkerRig(save_tiny_model(tmp_path), moe_layout="blocked") as rig:
        assert rig.engine.environ()["MALLOC_PERTURB_"] == "128"
        for _ in range(3):
            rig.do(wire.Sleep(rig.version + 1, TAGS))
            rig.do(wire.WakeUp(rig.version + 1, ["weights"]))
            for name in "arena", "staging":
                with rig.memory(name) as memory:
                    memory.fill_(0xFF)  # A NaN in every dtype.
            rig.train()
            assert rig.update() is None
            rig.assert_serves(rig.fresh_load())
            rig.do(rig.generate())


@pytest.fixture
def one_thread():
    """On a busy machine, threads that wait for each other take far longer than a tiny model's work."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def footprint(process):
    mappings = len(Path(f"/proc/{process.pid}/maps").read_text().splitlines())
    return process.memory_info().rss, mappings, process.num_fds(), sum(shared_mappings(process).values())


@pytest.mark.usefixtures("one_thread")
@pytest.mark.parametrize(
    ("updates", "separate"),
    [(500, False), *(pytest.param(2000, separate, marks=pytest.mark.full) for separate in (False, True))],
)
def test_memory_descriptors_and_mappings_stay_flat_over_many_updates_of_which_some_abort(
    tmp_path, caplog, updates, separate
):
    # pytest would keep each failed fill's log record, and with it the frames of its traceback.
    caplog.set_level(logging.CRITICAL, "baton._channel")
    # The heap of the publisher, which also computes the probe, takes some hundred updates to settle.
    warm_up = 500
    kinds = [
        ("copy", "fail"),
        ("copy", "drop"),
        ("copy", "corrupt"),
        ("finalize", "fail"),
        ("verify", "fail"),
    ]
    faults = {v: kinds[v // 10 % len(kinds)] for v in range(5, warm_up + updates, 10)}
    folder = save_tiny_model(tmp_path, "llama", num_hidden_layers=1, hidden_size=64, intermediate_size=64)
    settings = {"bucket_bytes": 16384, "timeout_s": 5, "threads": 1}
    settings["faults"] = [fault(at, version, action) for version, (at, action) in faults.items()]
    with WorkerRig(folder, separate=separate, **settings) as rig:

        def run(versions):
            for version in versions:
                trouble = nullcontext()
                if version % 700 == 1:
                    trouble = rig.trainer_silent_at(bucket=3)
                elif version % 10 == 1:
                    trouble = rig.trainer_failing_at(bucket=3)
                with trouble:
                    error = rig.update(sleep=version % 3 == 0)
                assert (error is not None) == (version % 10 in (1, 5)), error
                assert ("update.timeout" in (error or "")) == (version % 700 == 1), error
                assert error is None or rig.retry() is None
                rig.notices.clear()
            rig.do(Status())
            gc.collect()
            # This process is the publisher.
            return [footprint(process) for process in (*rig.workers, rig.engine, psutil.Process())]

        before = run(range(warm_up))
        after = run(range(warm_up, warm_up + updates))
        print(f"RSS, mappings, descriptors and shared bytes: {before} before, {after} after")
        for (rss, mappings, *exact), (later_rss, later_mappings, *later_exact) in zip(
            before, after, strict=True
        ):
            # One bucket lost in each aborted copy would be 800 KiB in 500 updates.
            assert later_rss - rss < 512 << 10
            assert later_mappings - mappings <= 8
            assert later_exact == exact
        rig.assert_serves(rig.fresh_load())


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
