"""DTensors and FSDP2 in the client and the built-in trainer. Each `on_ranks_*` case runs on four ranks."""

import json
import math
import weakref

import numpy as np
import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file
from test_grpo import ADAMW, MODEL, assert_close, batch_of, learner, rollout
from test_probe import CPU, PROBE, SCHEMES, manifest_of
from test_saving import CONFIGS, final_model, with_tokenizer
from tiny_models import save_tiny_model
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard
from trainer_ranks import RANKS, run_cases

from baton import _messages as wire
from baton import load_model
from baton._channel import Request
from baton._checkpoint import weights_writer
from baton._checkpoint.reader import Checkpoint
from baton._fsdp import reshard
from baton._grpo.sharding import load_sharded
from baton._offload import Offloader
from baton._published.parts import local_values
from baton._published.probe import ServedModel
from baton._publisher import Publisher

# Over four ranks, six experts lie as 2, 2, 2 and 0, and 18 tokens as 5, 5, 5 and 3.
UNEVEN = {"vocab_size": 18, "n_routed_experts": 6, "tie_word_embeddings": True}


def from_all_ranks(tensor):
    everyones = [torch.empty_like(tensor) for _ in range(RANKS)]
    dist.all_gather(everyones, tensor)
    return everyones


def publishing(tensors):
    publisher = Publisher(CPU, 1)
    publisher._staging = torch.zeros(4096, dtype=torch.uint8)
    publisher.hold(0, tensors, None)
    return publisher, publisher.serve(Request(1, wire.OfferWeights(0, ""))).tensors


def whole_weights(model):
    values = (value.full_tensor() if isinstance(value, DTensor) else value for value in model.parameters())
    return torch.cat([value.detach().flatten() for value in values])


def own_fsdp_model(folder):
    """Sharded as a user would, so the root's parameters stay gathered after a forward pass."""
    model = load_model(str(folder / "moe"))
    for layer in model.model.layers:
        fully_shard(layer, mesh=init_device_mesh("cpu", (RANKS,)))
    return fully_shard(model, mesh=init_device_mesh("cpu", (RANKS,)))


def loss_of(model):
    tokens = torch.arange(12)[None] * (dist.get_rank() + 2) % 18
    return model(tokens, labels=tokens).loss


def on_ranks_replicas_are_compared_where_other_tensors_have_none(_):
    square, values = init_device_mesh("cpu", (2, 2)), torch.ones(4, 4)
    dense = distribute_tensor(values, square, [Replicate(), Shard(0)])
    dense.to_local().add_(dist.get_rank() == 3)
    experts = distribute_tensor(values, square, [Shard(0), Shard(1)])
    ours = publishing({"dense": dense, "experts": experts})[0].fingerprints()[0]
    first, second, third, fourth = from_all_ranks(torch.tensor([ours.tensors >> 1, ours.values >> 1]))
    assert torch.equal(first, third)
    assert (second == fourth).tolist() == [True, False]


def on_ranks_each_placement_is_offered_and_filled_as_its_box(_):
    line, square = init_device_mesh("cpu", (4,)), init_device_mesh("cpu", (2, 2))
    for shape, mesh, placements, copies in [
        ((5, 3), line, [Shard(0)], 1),
        ((2, 3, 7), line, [Shard(2)], 1),
        ((3, 1), line, [Shard(1)], 1),
        ((5, 3), square, [Shard(0), Shard(1)], 1),
        ((5, 3), square, [Shard(0), Shard(0)], 1),
        ((5, 3), square, [Replicate(), Shard(1)], 2),
        ((8, 3), square, [_StridedShard(0, split_factor=2), Shard(0)], 1),
    ]:
        whole = torch.arange(math.prod(shape), dtype=torch.float32).view(shape)
        publisher, (offered,) = publishing({"w": distribute_tensor(whole, mesh, placements)})
        assert offered.shape == list(shape)
        size = 4 * math.prod(offered.part.shape)
        publisher.serve(Request(2, wire.Fill(0, 0, np.array([0, 0, size, 0, 0, 0], np.uint64), False)))
        box = tuple(map(slice, offered.part.offsets, np.add(offered.part.offsets, offered.part.shape)))
        assert torch.equal(publisher._staging[:size].view(torch.float32), whole[box].flatten()), placements
        covered = torch.zeros(shape)
        covered[box] = 1
        assert (sum(from_all_ranks(covered)) == copies).all(), placements
    assert publishing({"w": distribute_tensor(whole, line, [Replicate()])})[1][0].part is None


def on_ranks_a_shard_that_is_no_box_of_values_is_refused_by_name(_):
    line = init_device_mesh("cpu", (4,))
    for tensor, reason in [
        (DTensor.from_local(torch.ones(4), line, [Partial()]), "no rank holds its values"),
        (distribute_tensor(torch.ones(16), line, [_StridedShard(0, split_factor=2)]), "not one box"),
        (
            DTensor.from_local(torch.ones(3), line, [Shard(0)], shape=(8,), stride=(1,)),
            r"\[3\] instead of \[2",
        ),
    ]:
        with pytest.raises(ValueError, match=f"cannot publish odd.weight, .*{reason}"):
            publishing({"odd.weight": tensor})


def on_ranks_only_tied_shards_are_marked_the_same(folder):
    _, offered = publishing(own_fsdp_model(folder).state_dict())
    tied = [(each.name, offered[each.same_as].name) for each in offered if each.same_as is not None]
    assert tied == [("lm_head.weight", "model.embed_tokens.weight")]
    empty = [each.name for each in offered if each.part and 0 in each.part.shape]
    assert len(empty) == (3 if dist.get_rank() == 3 else 0)


def on_ranks_parameters_left_gathered_by_a_forward_pass_give_way_to_their_shards(folder):
    model = own_fsdp_model(folder)
    shards = dict(model.named_parameters())
    with torch.no_grad():
        loss_of(model)
    gathered = dict(model.named_parameters())
    assert not isinstance(gathered["model.norm.weight"], DTensor)
    replacements = reshard([model])
    assert all(replacements.get(id(value), value) is shards[name] for name, value in gathered.items())
    with pytest.raises(ValueError, match=r"model\.embed_tokens\.weight: its memory was freed"):
        publishing(gathered)


def on_ranks_sleep_frees_every_shard_and_training_goes_on_as_without(folder):
    def train(sleep):
        model, reference = own_fsdp_model(folder), own_fsdp_model(folder).requires_grad_(False)
        optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
        offloader = Offloader(CPU, str(folder))
        offloader.modules, offloader.optimizer = [model, reference], optimizer
        parameters, losses = list(model.parameters()), []

        def storages():
            moments = [state["exp_avg"] for state in optimizer.state.values()]
            gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
            tensors = *parameters, *moments, *gradients, *reference.parameters()
            found = (local_values(tensor).untyped_storage() for tensor in tensors)
            return [weakref.ref(storage) for storage in found if storage.nbytes()]

        for _ in range(3):
            if sleep:
                awake = storages()
                offloader.sleep("optimizer")
                offloader.sleep("weights")
                assert not any(storage() is not None and storage().nbytes() for storage in awake)
                offloader.wake("weights")
                offloader.wake("optimizer")
            optimizer.zero_grad()
            loss_of(model).backward()
            optimizer.step()
            with torch.no_grad():
                losses += [loss_of(model), loss_of(reference)]
        reshard([model])
        return whole_weights(model), torch.stack(losses)

    torch.testing.assert_close(train(sleep=True), train(sleep=False), rtol=0, atol=0)


def on_ranks_the_probe_of_shards_is_that_of_the_whole(folder):
    path, line = str(folder / "moe"), init_device_mesh("cpu", (4,))
    served = ServedModel(path, manifest_of(path, SCHEMES["fp8_block"]), CPU)
    expected = served.logprobs(load_model(path).state_dict(), PROBE)
    by_expert = {
        name: distribute_tensor(tensor, line, [Shard(tensor.dim() - 1)])
        for name, tensor in load_file(folder / "moe/model.safetensors").items()
    }
    for tensors in own_fsdp_model(folder).state_dict(), by_expert:
        np.testing.assert_array_equal(served.logprobs(tensors, PROBE), expected)


def on_ranks_one_ranks_fault_ends_the_probe_on_all(folder):
    path, name = str(folder / "moe"), "model.layers.1.self_attn.o_proj.weight"
    served = ServedModel(path, manifest_of(path, SCHEMES["int4"]), CPU)
    tensors, faulty = own_fsdp_model(folder).state_dict(), dist.get_rank() == 2
    assert served.logprobs({key: tensors[key] for key in tensors if key != name or not faulty}, PROBE) is None
    replica = tensors[name].full_tensor()
    replica[7, 9] = math.nan if faulty else 0
    with pytest.raises(ValueError if faulty else RuntimeError, match=f"{name}: .* row 7, column 9"):
        served.logprobs(tensors | {name: replica}, PROBE)
    if faulty:
        tensors[name].to_local()[1, 5] = math.inf
    with pytest.raises(ValueError, match=f"{name}: .* row 65, column 5"):
        served.logprobs(tensors, PROBE)


def on_ranks_each_reads_only_its_rows_of_a_checkpoint(folder):
    read, sizes = Checkpoint.read, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Checkpoint, "read", lambda *given: sizes.append((got := read(*given)).numel()) or got)
        model = load_sharded(str(folder / "moe"), 0, CPU)
    expected = load_model(str(folder / "moe"))
    assert torch.equal(whole_weights(model), whole_weights(expected))
    assert model.lm_head.weight is model.model.embed_tokens.weight
    router_bias = 6
    assert sum(from_all_ranks(torch.tensor(sum(sizes) - router_bias))) == expected.num_parameters()


def on_ranks_fsdp2_trains_as_replicas_do_with_uneven_and_empty_shares(folder):
    many_steps = {"micro_batch_size": 2, "accumulation": 2, "max_grad_norm": 0.1, "kl_coefficient": 0.1}
    for path, settings in [
        (MODEL, {"max_grad_norm": 0.05, "weight_decay": 1e-3}),
        # A rank's idle pass of one token does not reach all of this model's parameters.
        (str(folder / "rwkv"), {"max_grad_norm": 0.05, "learning_rate": 0.1}),
        (str(folder / "moe"), ADAMW | many_steps | {"activation_checkpointing": True}),
    ]:
        groups = rollout(load_model(path))
        batch = batch_of([groups[:1], [], groups[1:], []][dist.get_rank()])
        replicated, sharded = learner(path, **settings), learner(path, sharding="fsdp2", **settings)
        start = whole_weights(replicated.model)
        for _ in range(2):
            metrics = sharded.train(batch)
            assert metrics == pytest.approx(replicated.train(batch), 1e-3, 1e-5)
            assert metrics["grad_norm"] > settings["max_grad_norm"]
        assert_close(whole_weights(sharded.model) - start, whole_weights(replicated.model) - start, 1e-2)
        for model in filter(None, (sharded.model, sharded.reference)):
            assert all(isinstance(parameter, DTensor) for parameter in model.parameters())


def on_ranks_shards_are_saved_file_by_file_as_the_whole_would_be(folder):
    path, config, rank = str(folder / "moe"), CONFIGS["int4"], dist.get_rank()
    model, whole = own_fsdp_model(folder), load_model(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(weights_writer, "_FILE_BYTES", 100_000)
        final = final_model(path, config, model.state_dict(), model, writes=rank == 0)
        final.save(f"{folder}/sharded")
        final.save_quantized(f"{folder}/sharded-quantized", config)
    if rank > 0:
        return
    final = final_model(path, config, whole.state_dict(), whole)
    final.save(f"{folder}/whole")
    final.save_quantized(f"{folder}/whole-quantized", config)
    for kind in "", "-quantized":
        actual, expected = folder / f"sharded{kind}", folder / f"whole{kind}"
        files = sorted(actual.glob("*.safetensors"))
        assert len(files) > 2 and all(file.stat().st_size < 110_000 for file in files)
        tensors = {name: tensor for file in files for name, tensor in load_file(file).items()}
        torch.testing.assert_close(tensors, load_file(expected / "model.safetensors"), rtol=0, atol=0)
        for name in "config.json", "generation_config.json", "tokenizer.json":
            assert json.loads((actual / name).read_text()) == json.loads((expected / name).read_text())
    assert torch.equal(whole_weights(load_model(f"{folder}/sharded")), whole_weights(whole))


def on_ranks_a_save_that_fails_on_the_writer_fails_on_all_and_leaves_no_model(folder):
    def full_disk(*_, **__):
        raise OSError("No space left on device")

    tensors = own_fsdp_model(folder).state_dict()
    final = final_model(str(folder / "moe"), None, tensors, writes=dist.get_rank() == 0)
    with pytest.MonkeyPatch.context() as patch, pytest.raises((OSError, RuntimeError), match="No space left"):
        patch.setattr(weights_writer, "_FILE_BYTES", 100_000)
        patch.setattr(weights_writer, "save_file", full_disk)
        final.save(f"{folder}/unsaved")
    assert not (folder / "unsaved").exists()


CASES = [name for name in list(globals()) if name.startswith("on_ranks_")]


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    with_tokenizer(save_tiny_model(folder / "moe", "deepseek_v3", **UNEVEN))
    save_tiny_model(folder / "rwkv", "rwkv")
    return run_cases(__name__, CASES, folder)


@pytest.mark.parametrize("case", CASES)
def test(failures, case):
    if failures[case]:
        pytest.fail(failures[case], pytrace=False)
