"""What a checkpoint costs, and what becomes of a bad one. The coordinator is a stand-in."""

import errno
import functools
import os
import shutil
import weakref
from pathlib import Path

import pytest
import torch
from stand_in import StandIn
from test_trainer_resume import Box, descend, plain_loop, save_small_model, start
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from baton import _messages as wire
from baton._resume import contents
from baton._resume.folder import CheckpointError

path = pytest.fixture(save_small_model, scope="module", name="path")


class Allocations(TorchDispatchMode):
    """Counts the live bytes of the tensors used under it, but not the mapped file of parked ones."""

    def __init__(self):
        super().__init__()
        self.alive = self.peak = 0
        self._seen = weakref.WeakSet()

    def __torch_dispatch__(self, operation, _, arguments=(), options=None):
        result = operation(*arguments, **(options or {}))
        for each in tree_leaves(result):
            if isinstance(each, torch.Tensor) and not each.is_meta:
                self._see(each.untyped_storage())
        return result

    def _see(self, storage):
        if storage.resizable() and storage not in self._seen:
            self._seen.add(storage)
            self._count(storage.nbytes())
            weakref.finalize(storage, self._count, -storage.nbytes())

    def _count(self, size):
        self.alive += size
        self.peak = max(self.peak, self.alive)


@pytest.fixture(scope="module")
def first(tmp_path_factory, path):
    return StandIn(tmp_path_factory.mktemp("first"), path, 2).run(plain_loop)


@pytest.fixture
def checkpoint(tmp_path, first):
    return Path(shutil.copytree(first.checkpoint(1), tmp_path / "1"))


def refusal(path, checkpoint, loop=plain_loop):
    resumed = StandIn(checkpoint.parent / "resumed", path, 2, checkpoint)
    with pytest.raises(CheckpointError) as caught:
        resumed.run(loop)
    assert resumed.notices == [wire.GivingUp(str(caught.value), bad_input=True)]
    assert 2 not in resumed.publishes
    return str(caught.value)


def flip_a_bit(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


def attaching(job, **state):
    model = start(job)
    job.attach(model, optimizer := torch.optim.AdamW(model.parameters()), state=state)
    job.publish()
    for _ in job:
        descend(model, optimizer)
        job.publish()


def test_the_reply_lists_every_file_once_it_and_the_folder_are_synced(tmp_path, path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor)))
    run = StandIn(tmp_path, path, 1)
    run.in_next_batch = lambda: (run.save(), run.saved.update(synced=list(synced)))
    run.run(plain_loop)
    files = [run.checkpoint(1) / file.name for file in run.saved[1].files]
    assert sorted(files) == sorted(run.checkpoint(1).iterdir())
    assert [file.bytes for file in run.saved[1].files] == [file.stat().st_size for file in files]
    expected = [(each.stat().st_ino, each.stat().st_size) for each in (*files, run.checkpoint(1))]
    assert [(each.st_ino, each.st_size) for each in run.saved["synced"]] == expected


def test_tied_weights_and_the_optimizers_parameters_are_stored_once(first):
    moments = sum(state["exp_avg"].nbytes for state in first.result.values())
    stored = sum(file.bytes for file in first.saved[2].files if file.name.endswith(".bin"))
    random_state = torch.get_rng_state().nbytes + 624 * 4
    # Weights, gradients, two moments, and the count of steps.
    assert stored == 4 * moments + random_state + 4


def test_a_save_copies_nothing_and_a_resume_needs_no_more_memory_than_a_fresh_run(
    tmp_path, path, monkeypatch
):
    monkeypatch.setattr(contents, "_CHUNK_BYTES", 4096)

    def peak(resume):
        allocations, peaks = Allocations(), []

        def loop(job):
            # No forward pass, whose activations would hide what a restore takes.
            model = start(job)
            job.attach(model, optimizer := torch.optim.AdamW(model.parameters(), fused=True))
            with allocations:
                job.publish()
                for _ in job:
                    for parameter in model.parameters():
                        parameter.grad = torch.ones_like(parameter)
                    optimizer.step()
                    optimizer.zero_grad()
                    job.publish()
                    peaks.append(allocations.peak)

        def save():
            peak, allocations.peak = allocations.peak, allocations.alive
            before = allocations.alive
            run.save()
            assert allocations.peak - before <= 4 * 4096
            allocations.peak = peak

        run = StandIn(tmp_path / str(bool(resume)), path, 3, resume)
        run.in_next_batch = save
        run.run(loop)
        return peaks[-1], run

    fresh, run = peak(None)
    assert 0 < peak(run.checkpoint(1))[0] <= fresh


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (flip_a_bit, "is damaged: "),
        (lambda file: file.write_bytes(file.read_bytes()[:-1]), "is damaged: "),
        (lambda file: file.write_bytes(b""), "is damaged"),
        (Path.unlink, "No such file"),
    ],
)
def test_damage_to_any_file_is_named(path, checkpoint, damage, cause):
    files = sorted(checkpoint.iterdir())
    assert {file.name.split("-")[0] for file in files} == {
        "rank",
        "model",
        "optimizer",
        "gradients",
        "random",
    }
    for file in files:
        whole = file.read_bytes()
        damage(file)
        message = refusal(path, checkpoint)
        assert str(file) in message and cause in message
        file.write_bytes(whole)


def test_a_foreign_or_newer_index_is_named(path, first, checkpoint):
    index = checkpoint / "rank-0.index"
    index.write_text(index.read_text().replace('"format": 1', '"format": 2'))
    assert refusal(path, checkpoint) == f"{index} has format 2, and this Baton reads format 1"
    shutil.copy(first.checkpoint(2) / index.name, index)
    assert f"{index} belongs to rank 0 of 1 at version 2, not to" in refusal(path, checkpoint)


def changed_loop(job, change):
    model = start(job)
    job.attach(*change(model))
    job.publish(model.state_dict())
    next(iter(job))


def with_buffer(model):
    model.register_buffer("new", torch.ones(1))
    return [model]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda model: [], "nothing is attached"),
        (lambda model: [model], "holds optimizer.parameters, which is not attached"),
        (
            lambda model: [model.bfloat16()],
            "weight'] was saved as float32 [16, 64], and is now bfloat16 [16, 64]",
        ),
        (lambda model: [model.model], "model['model.embed_tokens.weight'] was saved, and is not there now"),
        (with_buffer, "does not fit model: it has no new"),
        (
            lambda model: [model, torch.optim.SGD(model.parameters())],
            "from AdamW with groups of [11], and is now SGD",
        ),
        (
            lambda model: [model, torch.optim.AdamW([*model.parameters(), torch.ones(1)])],
            "11 of them, not 12",
        ),
        (lambda model: [model, torch.optim.AdamW(model.parameters()), model], "does not hold reference"),
    ],
)
def test_a_checkpoint_that_does_not_fit_says_where(path, checkpoint, change, cause):
    message = refusal(path, checkpoint, functools.partial(changed_loop, change=change))
    assert str(checkpoint / "rank-0.index") in message and cause in message


def test_parameters_of_one_shape_in_another_order_do_not_swap_their_state(path, checkpoint):
    def swapped(model):
        parameters = list(model.parameters())
        parameters[2], parameters[3] = parameters[3], parameters[2]
        return model, torch.optim.AdamW(parameters)

    message = refusal(path, checkpoint, functools.partial(changed_loop, change=swapped))
    assert (
        "parameters[2] is now the same memory as model['model.layers.0.self_attn.v_proj.weight']" in message
    )


def test_a_full_disk_is_named_and_the_space_is_given_back(tmp_path, path, monkeypatch):
    write = contents.write

    def fill_up(file, tensor):
        if Path(file.name).name.startswith("optimizer"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(file, tensor)

    monkeypatch.setattr(contents, "write", fill_up)
    run = StandIn(tmp_path, path, 1).run(plain_loop)
    assert run.saved[1].code == "failed"
    assert run.saved[1].message.startswith(f"cannot write {run.checkpoint(1)}/optimizer-")
    assert run.saved[1].message.endswith(".bin: No space left on device")
    assert list(run.checkpoint(1).iterdir()) == []


def test_state_that_cannot_be_saved_is_refused_before_training(tmp_path, path):
    for state, cause in [
        (Box(hook=[print]), r"cannot hold state\['own'\]\['hook'\]\[0\], which is a builtin_function"),
        ({"step": 1}, r"state\['own'\] must have the methods state_dict and load_state_dict"),
    ]:
        run = StandIn(tmp_path, path, 1)
        with pytest.raises(TypeError, match=cause):
            run.run(functools.partial(attaching, own=state))
        assert run.publishes == {}


def scheduled(model):
    optimizer = torch.optim.SGD(model.parameters())
    torch.optim.lr_scheduler.StepLR(optimizer, 1)
    return model, optimizer


def exotic(model):
    return model, torch.optim.SGD([{"params": model.parameters(), "hook": print}])


@pytest.mark.parametrize(
    ("attached", "saves", "warning"),
    [
        (lambda model: [], False, "saves no checkpoints: nothing is attached"),
        (lambda model: [model], True, "incomplete: no optimizer is attached"),
        (scheduled, True, "incomplete: the optimizer's LR scheduler is not attached"),
        (
            exotic,
            False,
            "saves no checkpoints: a checkpoint cannot hold optimizer['param_groups'][0]['hook']",
        ),
    ],
)
def test_what_a_resume_would_lose_is_warned_of_once(tmp_path, path, caplog, attached, saves, warning):
    def loop(job):
        job.attach(*attached(model := start(job)))
        job.publish(model.state_dict())
        for _ in job:
            job.publish(model.state_dict())

    run = StandIn(tmp_path, path, 3).run(loop)
    assert [run.publishes[version].saves_checkpoints for version in (1, 2, 3)] == [saves] * 3
    (message,) = [record.message for record in caplog.records if record.name.startswith("baton")]
    assert warning in message
