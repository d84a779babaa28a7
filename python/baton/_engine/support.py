"""Which model families the torch engine can run cut across ranks."""

from collections.abc import Mapping
from typing import Any

from transformers import PreTrainedConfig

TENSOR_SIZES = ("tp", "mlp_tp", "o_proj_tp", "lm_head_tp", "embedding_tp")

# Cuts go by parameter name, and a name does not tell what a family does between two projections.
# The tests compare each of these with its uncut self.
SPLITTABLE_FAMILIES = (
    "deepseek_v2",
    "deepseek_v3",
    "deepseek_v32",
    "glm4_moe",
    "glm_moe_dsa",
    "llama",
    "mistral",
    "mixtral",
    "qwen2",
    "qwen2_moe",
    "qwen3",
    "qwen3_5_moe_text",
    "qwen3_moe",
)


def parallel_obstacle(model: PreTrainedConfig, parallel: Mapping[str, Any]) -> tuple[str, str] | None:
    """The key within `engine.parallel` that cannot be honoured for a model, and why.

    `ep` suits any family: it deals out only experts that declare transformers' common form.
    """
    family = model.get_text_config(decoder=True).model_type
    key = next((key for key in TENSOR_SIZES if parallel.get(key, 1) > 1), None)
    if key is None or family in SPLITTABLE_FAMILIES:
        return None
    return key, (
        f"the torch engine cannot cut a model of type '{family}' in {parallel[key]}. "
        f"It can cut {', '.join(SPLITTABLE_FAMILIES)}"
    )
