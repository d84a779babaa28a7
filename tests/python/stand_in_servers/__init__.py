"""Servers that answer as vLLM and SGLang do, on a tiny transformers model."""
