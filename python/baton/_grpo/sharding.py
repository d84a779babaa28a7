"""Loading a model under FSDP2, so that each rank holds only its rows of each parameter."""

from collections.abc import Iterator

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.autograd.graph import register_multi_grad_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.utils._pytree import tree_leaves
from transformers import PreTrainedModel

from baton._checkpoint.reader import Checkpoint
from baton._loading import find_model, load_model
from baton._messages import ParameterSpec
from baton._model.manifest import build_manifest
from baton._model.skeleton import build_skeleton
from baton._published.parts import held_box


def load_sharded(path: str, seed: int, device: torch.device) -> PreTrainedModel:
    """The weights of `load_model`. Every rank must call this."""
    folder = find_model(path, weights=True)
    if not any(folder.glob("*.safetensors")):
        # Random weights come from one stream, so a rank cannot draw its rows alone.
        return _shard(load_model(path, seed=seed), device)
    model = build_skeleton(str(folder), torch.float32)
    manifest, checkpoint = build_manifest(model), Checkpoint(folder)
    # Otherwise only the ranks whose rows lie in a faulty tensor would notice it.
    checkpoint.check(manifest)
    empty = _shard(model, device).state_dict(keep_vars=True)
    state: dict[str, Tensor] = {}
    for spec in manifest.parameters:
        state |= dict.fromkeys((spec.name, *spec.aliases), _read(checkpoint, spec, empty[spec.name], device))
    model.load_state_dict(state, assign=True)
    return model


def _shard(model: PreTrainedModel, device: torch.device) -> PreTrainedModel:
    mesh = init_device_mesh(device.type, (dist.get_world_size(),))
    count = len(list(model.parameters()))
    for module in (*_layers(model), model):
        unit = fully_shard(module, mesh=mesh, reshard_after_forward=True)
        # The loss is already divided by the tokens of all ranks, and gloo cannot scale as it sums.
        unit.set_gradient_divide_factor(1.0)
        unit.set_force_sum_reduction_for_comms(True)
        module.register_forward_hook(_give_every_parameter_a_gradient, prepend=True)
    if len(list(model.parameters())) != count:
        raise ValueError("trainer.sharding: fsdp2 would untie the weights that this model's layers share")
    return model


def _give_every_parameter_a_gradient(unit: nn.Module, _inputs: object, output: object) -> None:
    """FSDP2 reduces only the gradients that exist, and which do can depend on a rank's tokens."""
    gathered = [each for each in unit.parameters() if each.requires_grad and not isinstance(each, DTensor)]
    results = [leaf for leaf in tree_leaves(output) if isinstance(leaf, Tensor) and leaf.requires_grad]

    def begin_backward(_gradient: Tensor) -> None:
        for parameter in gathered:
            if parameter.grad is None:
                parameter.grad = parameter.new_zeros(parameter.shape)

    if results:
        register_multi_grad_hook(results, begin_backward, mode="any")


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        yield from child if isinstance(child, nn.ModuleList) else _layers(child)


def _read(checkpoint: Checkpoint, spec: ParameterSpec, empty: Tensor, device: torch.device) -> Tensor:
    if not isinstance(empty, DTensor):
        return checkpoint.read(spec, empty.dtype).to(device)
    rows = held_box(spec.name, empty)[0]
    values = checkpoint.read(spec, empty.dtype, rows.start, rows.stop).to(device)
    shard = DTensor.from_local(
        values, empty.device_mesh, empty.placements, shape=empty.shape, stride=empty.stride()
    )
    return nn.Parameter(shard, empty.requires_grad)
