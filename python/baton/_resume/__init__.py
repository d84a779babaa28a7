"""A trainer rank's checkpoints: what is saved, how it lies on disk, and when it comes back."""
