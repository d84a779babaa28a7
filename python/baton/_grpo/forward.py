"""Running a causal language model over finished samples."""

import functools

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer

from baton._grpo.packing import Packed, pack
from baton._model.config import without_router_loss


def response_logits(
    model: PreTrainedModel, tokens: Tensor, response_mask: Tensor, groups: Tensor | None = None
) -> Tensor:
    """The logits that predict `tokens[response_mask]`, as [response tokens, vocabulary]."""
    packed = None if groups is None else pack(model.config, tokens, response_mask, groups)
    # Padding follows each sample, where causal attention cannot see it, so no mask is needed.
    packed = packed or Packed({"input_ids": tokens[:, :-1]}, response_mask[:, 1:].flatten().nonzero()[:, 0])

    def keep_needed_positions(_head: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
        return inputs[0].flatten(0, 1).index_select(0, packed.predictors).unsqueeze(0)

    # A hook, so that whatever the model does after its head, such as scaling or capping, still happens.
    with model.get_output_embeddings().register_forward_pre_hook(keep_needed_positions):
        logits: Tensor = model(**packed.inputs, **without_router_loss(model.config), use_cache=False).logits
    return logits.squeeze(0)


def recompute_activations(model: PreTrainedModel) -> None:
    """transformers' own switch works only in training mode, which would turn dropout on."""
    layers = [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]
    if not layers:
        raise ValueError(f"{type(model).__name__} does not support trainer.activation_checkpointing")
    for layer in layers:
        vars(layer)["forward"] = functools.partial(checkpoint, layer.forward, use_reentrant=False)
