"""A model's config.json, read with none of the code that may come with it."""

import json
from pathlib import Path
from typing import Any

from transformers import AutoConfig, DeepseekV3Config, PreTrainedConfig

from baton._model.files import WEIGHTS, ModelError


def read_config(folder: Path) -> PreTrainedConfig:
    """The config of the unquantized model."""
    if not (folder / "config.json").is_file():
        raise ModelError(f"{folder} has no config.json; give a folder that save_pretrained wrote")
    try:
        config = _built_in_config(folder)
    except Exception as error:
        raise ModelError(
            f"{folder / 'config.json'} does not describe a model that is built into transformers "
            f"(Baton runs no code that comes with a model): {error}"
        ) from error
    if hasattr(config, "transformers_weights"):
        raise ModelError(f"remove transformers_weights from {folder / 'config.json'}; Baton reads {WEIGHTS}")
    for part in (config, config.get_text_config()):
        vars(part).pop("quantization_config", None)
    return config


def without_router_loss(config: PreTrainedConfig) -> dict[str, bool]:
    """Arguments for a forward pass. The loss that some checkpoints ask for takes only a plain mask."""
    asks = getattr(config.get_text_config(), "output_router_logits", False)
    return {"output_router_logits": False} if asks else {}


def read_quantization_config(folder: Path) -> dict[str, Any] | None:
    """As config.json has it, since transformers blurs null and empty."""
    fields = _fields(folder)
    found = fields.get("quantization_config")
    if found is None:
        found = (fields.get("text_config") or {}).get("quantization_config")
    if found is not None and not isinstance(found, dict):
        raise ModelError(f"quantization_config in {folder}/config.json must be an object")
    return found


def _fields(folder: Path) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads((folder / "config.json").read_bytes())
    return fields


def _built_in_config(folder: Path) -> PreTrainedConfig:
    fields = _fields(folder)
    text = fields.get("text_config") or fields
    config: PreTrainedConfig
    if text.get("model_type") == "kimi_k2" or fields.get("model_type") == "kimi_k25":
        # Kimi's language model is DeepSeek-V3 under a name that has no causal model in transformers.
        own = {key: value for key, value in text.items() if key not in ("model_type", "auto_map")}
        config = DeepseekV3Config(**own)
    else:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    return config
