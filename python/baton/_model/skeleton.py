"""A model's structure without its weights, and the way to put weights into it."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, GenerationConfig, PreTrainedModel
from transformers.core_model_loading import build_glob_alternation
from transformers.initialization import meta_device_safe_creation_ops
from transformers.utils import GENERATION_CONFIG_NAME

from baton._messages import Manifest
from baton._model.config import read_config


def build_skeleton(folder: str, dtype: torch.dtype) -> PreTrainedModel:
    """The unquantized model, with its state dict on the meta device and its other buffers on the CPU."""
    config = read_config(Path(folder))
    with torch.random.fork_rng(devices=[]):
        with torch.device("meta"), meta_device_safe_creation_ops():
            model: PreTrainedModel = AutoModelForCausalLM.from_config(
                config, dtype=dtype, trust_remote_code=False
            )
        _keep_sensitive_tensors_wide(model, dtype)
        _compute_buffers(model)
    model.eval()
    return model


def build_described(folder: str, dtype: torch.dtype) -> PreTrainedModel:
    """A skeleton that also has the folder's generation settings."""
    model = build_skeleton(folder, dtype)
    if (Path(folder) / GENERATION_CONFIG_NAME).exists():
        model.generation_config = GenerationConfig.from_pretrained(folder)
    return model


def bind_weights(skeleton: PreTrainedModel, manifest: Manifest, weights: Sequence[Tensor]) -> None:
    """Makes `weights`, one per parameter of the manifest, the model's own without copying them."""
    buffers = {name for name, _ in skeleton.named_buffers(remove_duplicate=False)}
    for spec, weight in zip(manifest.parameters, weights, strict=True):
        value = weight if spec.name in buffers else nn.Parameter(weight, requires_grad=False)
        for name in (spec.name, *spec.aliases):
            _assign(skeleton, name, value)
    for name, buffer in list(skeleton.named_non_persistent_buffers(remove_duplicate=False)):
        _assign(skeleton, name, buffer.to(weights[0].device))


def _assign(model: nn.Module, name: str, value: Tensor) -> None:
    owner, _, attribute = name.rpartition(".")
    setattr(model.get_submodule(owner), attribute, value)


def _keep_sensitive_tensors_wide(model: PreTrainedModel, dtype: torch.dtype) -> None:
    plan = model._get_dtype_plan(dtype)
    if not plan:
        return
    pattern, globs, _ = build_glob_alternation(list(plan))
    for name, tensor in model.state_dict(keep_vars=True).items():
        if (match := pattern.search(name)) and match.lastgroup:
            tensor.data = tensor.data.to(plan[globs[match.lastgroup]])


def _compute_buffers(model: PreTrainedModel) -> None:
    # As in from_pretrained, the model's initializer fills whatever does not carry this mark.
    for tensor in model.state_dict(keep_vars=True).values():
        vars(tensor)["_is_hf_initialized"] = True
    for name, buffer in list(model.named_non_persistent_buffers(remove_duplicate=False)):
        _assign(model, name, torch.zeros_like(buffer, device="cpu"))
    model.initialize_weights()
