"""The built-in GRPO trainer. It takes batches and publishes through the public client alone."""
