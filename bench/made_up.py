"""A trainer's weights for a model of `shapes`."""

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.initialization import no_init_weights


def build_model(path: str, device: torch.device) -> nn.Module:
    """Drawing gigabytes of random numbers would take longer than the benchmark, so they repeat."""
    with device, no_init_weights():
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(path), dtype=torch.bfloat16)
    model.tie_weights()
    values = 0.02 * torch.randn(1_000_003, dtype=torch.bfloat16, device=device)
    for name, parameter in model.named_parameters():
        for part in parameter.detach().view(-1).split(len(values)):
            part.copy_(values[: len(part)] + ("norm" in name))
    assert isinstance(model, nn.Module)
    return model


def as_in_a_checkpoint(model: nn.Module) -> dict[str, Tensor]:
    """Each expert's three matrices apart, in the order of the model's own memory."""
    tensors = {}
    for name, parameter in model.named_parameters():
        owner, _, kind = name.rpartition(".")
        if parameter.dim() < 3:
            tensors[name] = parameter.detach()
            continue
        words = kind.split("_")[:-1]
        for expert, fused in enumerate(parameter.detach()):
            for word, matrix in zip(words, fused.chunk(len(words)), strict=True):
                tensors[f"{owner}.{expert}.{word}_proj.weight"] = matrix
    return tensors
