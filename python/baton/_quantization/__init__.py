"""Which tensors a quantization_config quantizes, and their form once it has."""
