"""Tiny random checkpoints of real model families."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

_TOKENS = {"vocab_size": 16, "bos_token_id": None, "eos_token_id": None, "pad_token_id": None}
_DECODER = {
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
}
_LINEAR_ATTENTION = {
    "head_dim": 32,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
_QWEN_EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
_LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}

FAMILIES = {
    "qwen3_moe": _DECODER | _QWEN_EXPERTS | {"head_dim": 32, "norm_topk_prob": True},
    "llama": _DECODER | {"tie_word_embeddings": True},
    "gpt2": {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 128},
    "mixtral": _DECODER | _LOCAL_EXPERTS,
    "deepseek_v3": _DECODER
    | {
        "num_key_value_heads": 4,
        "first_k_dense_replace": 1,
        "moe_intermediate_size": 128,
        "n_routed_experts": 8,
        "num_experts_per_tok": 2,
        "n_group": 2,
        "topk_group": 1,
        "q_lora_rank": 32,
        "kv_lora_rank": 32,
        "qk_rope_head_dim": 8,
        "qk_nope_head_dim": 16,
        "v_head_dim": 16,
    },
    "gemma2": _DECODER | {"head_dim": 32, "sliding_window": 4},
    "mistral": _DECODER | {"sliding_window": 4},
    "gpt_oss": _DECODER | _LOCAL_EXPERTS | {"head_dim": 32, "sliding_window": 4},
    "qwen3_next": _DECODER | _QWEN_EXPERTS | _LINEAR_ATTENTION | {"shared_expert_intermediate_size": 64},
    "lfm2": _DECODER | {"layer_types": ["conv", "full_attention"]},
    "jamba": _DECODER
    | {"num_experts": 4, "attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "mamba": {"hidden_size": 64, "num_hidden_layers": 2, "state_size": 4},
    "rwkv": {"hidden_size": 64, "num_hidden_layers": 2, "context_length": 128},
    "bloom": {"hidden_size": 64, "n_layer": 2, "n_head": 4},
    "gpt_neox": {
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
    },
    "bart": {"d_model": 64, "decoder_layers": 2, "decoder_attention_heads": 4, "decoder_ffn_dim": 64},
    "roberta": _DECODER | {"is_decoder": True, "pad_token_id": 1},
    "recurrent_gemma": _DECODER | {"lru_width": 128, "block_types": ["recurrent", "attention"]},
    "openai-gpt": {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 128},
}


def save_tiny_model(folder, family="qwen3_moe", seed=0, **config_overrides):
    """Writes config.json and FP32 weights, with no tokenizer, and returns the folder as a string."""
    config = AutoConfig.for_model(family, **(_TOKENS | FAMILIES[family] | config_overrides))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return str(folder)
