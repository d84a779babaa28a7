"""The task process: the model's description, the prompts and the reward. Only it handles text."""
