"""Baton's Python side: the clients for trainers, and what a reward function is given."""

from baton._batch import Batch
from baton._client import Client, Completion
from baton._loading import load_model
from baton._membership import JobError
from baton._replay import replay
from baton._task.episode import Episode
from baton._task.sample import Sample
from baton._trainer import Trainer

__all__ = [
    "Batch",
    "Client",
    "Completion",
    "Episode",
    "JobError",
    "Sample",
    "Trainer",
    "load_model",
    "replay",
]
