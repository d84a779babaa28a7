"""The built-in GRPO trainer. It reaches Baton through the public client alone."""
