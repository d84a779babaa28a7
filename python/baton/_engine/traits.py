"""Which shortcuts of batched decoding a model allows without changing its logits."""

import inspect
from dataclasses import dataclass

from transformers import PreTrainedModel, cache_utils

from baton._model.config import without_router_loss


@dataclass(frozen=True)
class Traits:
    # None if the whole context must be run again for each token.
    cache_argument: str | None
    # Whether contexts of different lengths can share a batch, padded on the left.
    pads: bool
    # Whether a running batch can take in another.
    merges: bool
    keeps_last_logits: bool
    # For every forward pass.
    fixed_inputs: dict[str, bool]


def traits_of(model: PreTrainedModel) -> Traits:
    arguments = inspect.signature(model.forward).parameters
    cache_argument = next((name for name in ("past_key_values", "cache_params") if name in arguments), None)
    layers = _cache_layers(model) if cache_argument else set()
    pads = bool(layers) and "position_ids" in arguments and "attention_mask" in arguments
    return Traits(
        cache_argument=cache_argument if layers else None,
        pads=pads,
        merges=pads and layers == {cache_utils.DynamicLayer},
        keeps_last_logits="logits_to_keep" in arguments,
        fixed_inputs=without_router_loss(model.config),
    )


def _cache_layers(model: PreTrainedModel) -> set[type]:
    """The kinds of layer in the model's cache; none if a cache does not hold all of its state."""
    # RoBERTa's kin number positions from the token ids themselves, which a cache does not keep.
    reads_all_ids = any(hasattr(module, "create_position_ids_from_input_ids") for module in model.modules())
    if reads_all_ids or not model._supports_default_dynamic_cache():  # type: ignore[operator]
        return set()
    layers = {type(layer) for layer in cache_utils.DynamicCache(config=model.config).layers}
    has_own_layers = any(layer.__module__ != cache_utils.__name__ for layer in layers)
    holds_state = any(issubclass(layer, cache_utils.LinearAttentionCacheLayerMixin) for layer in layers)
    return set() if has_own_layers or (model._is_stateful and not holds_state) else layers
