"""What a model's config and structure say beside its shapes."""

import re

import torch
from transformers import PreTrainedConfig, PreTrainedModel

from baton._messages import Architecture
from baton._model.files import ModelError

_EXPERTS_OF_LAYER = re.compile(r"(?:^|\.)layers\.(\d+)\.(?:.*\.)?experts$")
_FAMILIES_WITH_FREQUENCY = ("deepseek_v2", "deepseek_v3", "deepseek_v32", "glm_moe_dsa")


def read_architecture(skeleton: PreTrainedModel) -> Architecture:
    config = skeleton.config.get_text_config()
    return Architecture(*_heads(config), _moe_layers(skeleton))


def apply_moe_layer_freq(skeleton: PreTrainedModel) -> list[int]:
    """Makes dense, and returns, the layers that have experts only because transformers ignores that field."""
    config = skeleton.config.get_text_config()
    frequency = getattr(config, "moe_layer_freq", None)
    if config.model_type not in _FAMILIES_WITH_FREQUENCY or frequency is None:
        return []
    if type(frequency) is not int or frequency < 1:
        raise ModelError(f"moe_layer_freq in config.json must be a positive integer, not {frequency!r}")
    dense = [layer for layer in _moe_layers(skeleton) if layer % frequency]
    for layer in dense:
        name = f"model.layers.{layer}.mlp"
        dense_mlp = type(skeleton.get_submodule(f"{name}.shared_experts"))
        with torch.device("meta"):
            skeleton.set_submodule(name, dense_mlp(config).to(skeleton.dtype))
    return dense


def kv_values_per_token(config: PreTrainedConfig) -> int:
    """As if every layer kept all tokens, which overstates sliding and linear attention."""
    heads, kv_heads = _heads(config)
    if not heads:
        return 0
    index_size = getattr(config, "index_head_dim", None) or 0
    # Of latent attention transformers caches the latent, unless the model has an indexer.
    if getattr(config, "kv_lora_rank", None) and not index_size:
        return int(config.num_hidden_layers * (config.kv_lora_rank + config.qk_rope_head_dim))
    head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
    key_size = getattr(config, "qk_head_dim", None) or head_size
    value_size = getattr(config, "v_head_dim", None) or head_size
    return int(config.num_hidden_layers * (kv_heads * (key_size + value_size) + index_size))


def _heads(config: PreTrainedConfig) -> tuple[int, int]:
    heads = getattr(config, "num_attention_heads", None) or 0
    return heads, getattr(config, "num_key_value_heads", None) or heads


def _moe_layers(skeleton: PreTrainedModel) -> list[int]:
    matches = (_EXPERTS_OF_LAYER.search(name) for name, _ in skeleton.named_modules())
    return sorted({int(match[1]) for match in matches if match})
