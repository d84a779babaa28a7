"""The benchmarks' models: real architectures, with made-up weights."""

import json
import shutil
from pathlib import Path

from jobs import ROOT

Shape = dict[str, object]

# 0.99 GB in 290 tensors.
QWEN25_500M: Shape = {
    "model_type": "qwen2",
    "vocab_size": 151936,
    "hidden_size": 896,
    "intermediate_size": 4864,
    "num_hidden_layers": 24,
    "num_attention_heads": 14,
    "num_key_value_heads": 2,
    "tie_word_embeddings": True,
}
# 16.4 GB in 399 tensors.
QWEN3_8B: Shape = {
    "model_type": "qwen3",
    "vocab_size": 151936,
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
}
# 1.01 GB in 15,330 tensors, nearly all of 64 KiB.
MANY_EXPERTS: Shape = {
    "model_type": "qwen3_moe",
    "vocab_size": 8192,
    "hidden_size": 256,
    "moe_intermediate_size": 128,
    "num_hidden_layers": 39,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "num_experts": 128,
    "num_experts_per_tok": 2,
}


def dense_of(gigabytes: float) -> Shape:
    layer_gigabytes = 0.0298
    return QWEN25_500M | {"vocab_size": 4096, "num_hidden_layers": round(gigabytes / layer_gigabytes)}


def write_model(folder: Path, shape: Shape) -> str:
    shutil.copytree(ROOT / "configs/quickstart/model", folder)
    (folder / "config.json").write_text(json.dumps(shape | {"baton_random_init": True}))
    return str(folder)
