"""What the client must know of FSDP2 to publish and offload a model that it manages."""

from collections.abc import Iterator, Sequence

from torch import Tensor, nn
from torch.distributed.fsdp import FSDPModule


def reshard(models: Sequence[nn.Module]) -> dict[int, Tensor]:
    """Returns the parameter that replaces each gathered one, by the latter's id. Makes no collective.

    A forward pass with no backward pass leaves gathered copies in the model, which miss later steps.
    """
    units = list(_units(models))
    if not units:
        return {}
    before = _parameters(models)
    for unit in units:
        unit.reshard()
    return {id(old): new for old, new in zip(before, _parameters(models), strict=True) if old is not new}


def private_views(models: Sequence[nn.Module]) -> Iterator[Tensor]:
    """FSDP2 gathers from its own flat view of each shard, not from the parameter."""
    for unit in _units(models):
        if (group := unit._get_fsdp_state()._fsdp_param_group) is not None:
            yield from (parameter._sharded_param_data for parameter in group.fsdp_params)


def _units(models: Sequence[nn.Module]) -> Iterator[FSDPModule]:
    return (module for model in models for module in model.modules() if isinstance(module, FSDPModule))


def _parameters(models: Sequence[nn.Module]) -> list[Tensor]:
    return [value for model in models for _, value in model.named_parameters(remove_duplicate=False)]
