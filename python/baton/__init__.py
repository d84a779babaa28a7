"""Baton's Python side: the clients for trainers, and what a reward function is given."""

from importlib import import_module
from typing import TYPE_CHECKING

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

_HOMES = {
    "Batch": "_batch",
    "Client": "_client",
    "Completion": "_client",
    "Episode": "_task.episode",
    "JobError": "_membership",
    "Sample": "_task.sample",
    "Trainer": "_trainer",
    "load_model": "_loading",
    "replay": "_replay",
}

if TYPE_CHECKING:
    from baton._batch import Batch
    from baton._client import Client, Completion
    from baton._loading import load_model
    from baton._membership import JobError
    from baton._replay import replay
    from baton._task.episode import Episode
    from baton._task.sample import Sample
    from baton._trainer import Trainer
else:
    # The commands and the watcher live in this package too, and must not wait seconds for PyTorch.
    def __getattr__(name: str) -> object:
        if name == "kernels":
            return import_module("baton.kernels")
        if name in _HOMES:
            return getattr(import_module(f"baton.{_HOMES[name]}"), name)
        raise AttributeError(f"module 'baton' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, *globals()]
