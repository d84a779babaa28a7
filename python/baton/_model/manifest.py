"""The manifest: a model's storages, and the checkpoint tensors that tile each."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from transformers import PreTrainedModel
from transformers.core_model_loading import revert_weight_conversion

from baton._messages import Manifest, ParameterSpec, TensorSpec
from baton._model.architecture import read_architecture

_Role = Literal["plain", "w13", "w2"]


def build_manifest(skeleton: PreTrainedModel) -> Manifest:
    state = skeleton.state_dict(keep_vars=True)
    names_by_storage: dict[int, list[str]] = defaultdict(list)
    for name, tensor in state.items():
        names_by_storage[id(tensor)].append(name)
    aliases = {}
    for names in names_by_storage.values():
        # A checkpoint holds the source of a tie and omits its targets.
        names.sort(key=lambda name: name in skeleton.all_tied_weights_keys)
        aliases[names[0]] = names[1:]

    tensors = _checkpoint_tensors(skeleton, {name: state[name] for name in aliases})
    roles = _expert_roles(skeleton)
    return Manifest(
        [
            ParameterSpec(
                name=name,
                dtype=str(state[name].dtype).removeprefix("torch."),
                shape=list(state[name].shape),
                role=roles.get(name, "plain"),
                aliases=aliases[name],
                tensors=tensors[name],
            )
            for name in aliases
        ],
        read_architecture(skeleton),
    )


class _KeepViews(TorchFunctionMode):
    """Turns `contiguous` into a no-op, so that a slice still tells where in its source it lies."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        return args[0] if func is Tensor.contiguous else func(*args, **(kwargs or {}))


def _checkpoint_tensors(model: PreTrainedModel, state: Mapping[str, Tensor]) -> dict[str, list[TensorSpec]]:
    """Runs the conversion of save_pretrained on meta tensors, and sees which views of them come out."""
    sources = {name: tensor.new_empty(tensor.shape) for name, tensor in state.items()}
    with _KeepViews():
        saved = revert_weight_conversion(model, sources)
    views: dict[int, list[tuple[str, Tensor]]] = defaultdict(list)
    for name, tensor in saved.items():
        views[id(tensor if tensor._base is None else tensor._base)].append((name, tensor))
    return {
        name: _tiling(source, views[id(source)]) or [TensorSpec(name, list(source.shape))]
        for name, source in sources.items()
    }


def _tiling(source: Tensor, views: list[tuple[str, Tensor]]) -> list[TensorSpec] | None:
    tiles, end = [], 0
    for name, view in sorted(views, key=lambda named: int(named[1].storage_offset())):
        if not view.is_contiguous() or view.storage_offset() != end:
            return None
        tiles.append(TensorSpec(name, list(view.shape)))
        end += view.numel()
    return tiles if end == source.numel() else None


def _expert_roles(model: PreTrainedModel) -> dict[str, _Role]:
    roles: dict[str, _Role] = {}
    for name, module in model.named_modules():
        if _holds_canonical_experts(module):
            roles[f"{name}.gate_up_proj"] = "w13"
            roles[f"{name}.down_proj"] = "w2"
    return roles


def _holds_canonical_experts(module: nn.Module) -> bool:
    """Goes by what the module declares to transformers, since shapes cannot tell a square's axes apart."""
    canonical = {"has_gate": True, "is_concatenated": True, "is_transposed": False, "has_bias": False}
    return all(getattr(module, flag, None) is value for flag, value in canonical.items())
