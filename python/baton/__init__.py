"""Baton's Python side: the trainer client, and what a reward function is given."""

from baton._batch import Batch
from baton._loading import load_model
from baton._task.sample import Sample
from baton._trainer import JobError, Trainer

__all__ = ["Batch", "JobError", "Sample", "Trainer", "load_model"]
