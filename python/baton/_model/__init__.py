"""What the task, the engine and the trainer client know about a transformers model."""
