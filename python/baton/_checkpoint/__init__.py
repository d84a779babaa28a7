"""Reading and writing safetensors checkpoints, plain or quantized, a tensor at a time."""
