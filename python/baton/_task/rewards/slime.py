"""The two arguments of a function that was written for slime."""

import importlib.abc
import importlib.machinery
import json
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from types import ModuleType
from typing import Any

from baton._task.rewards import examples
from baton._task.rewards.calls import Group, Response

_TYPES = "slime.utils.types"


class Arguments(Namespace):
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"args has no {name!r}; set it in reward.options")


@dataclass
class Sample:
    class Status(Enum):
        PENDING = "pending"
        COMPLETED = "completed"
        TRUNCATED = "truncated"
        ABORTED = "aborted"
        FAILED = "failed"

    index: int | None = None
    group_index: int | None = None
    prompt: Any = ""
    label: Any = None
    metadata: Any = field(default_factory=dict)
    tokens: list[int] = field(default_factory=list)
    response: str = ""
    response_length: int = 0
    loss_mask: list[int] | None = None
    status: Status = Status.PENDING
    reward: Any = None

    @property
    def effective_response_length(self) -> int:
        return self.response_length if self.loss_mask is None else sum(self.loss_mask)

    def get_reward_value(self, args: Namespace) -> Any:
        return self.reward[args.reward_key] if args.reward_key else self.reward


def arguments_for(job: Mapping[str, Any]) -> Arguments:
    known = {
        "reward_key": None,
        "hf_checkpoint": job["model"]["path"],
        "n_samples_per_prompt": job["rollout"]["samples_per_prompt"],
        "rollout_max_response_len": job["rollout"]["max_new_tokens"],
    }
    return Arguments(**known | (job["reward"]["options"] or {}))


def sample_for(group: Group, response: Response, args: Namespace) -> Any:
    """Of the class that the user's file has imported, since functions test for it and for its statuses."""
    kind: Any = getattr(sys.modules.get(_TYPES), "Sample", Sample)
    example = examples.unpack(group.example)
    metadata = example.columns.get(getattr(args, "metadata_key", "metadata")) or {}
    sample = kind(
        index=response.id,
        prompt=example.prompt if group.prompt_text is None else group.prompt_text,
        label=example.label,
        metadata=metadata | json.loads(response.metadata) if isinstance(metadata, dict) else metadata,
        tokens=group.prompt_tokens + response.tokens,
        response=response.text_with_special_tokens,
        response_length=len(response.tokens),
        loss_mask=None if response.sampled is None else [int(sampled) for sampled in response.sampled],
        status=kind.Status.TRUNCATED if response.truncated else kind.Status.COMPLETED,
    )
    sample.group_index = group.index
    return sample


class TypesFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Last on `sys.meta_path`, it lets `from slime.utils.types import Sample` work without slime."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if fullname not in ("slime", "slime.utils", _TYPES):
            return None
        return importlib.machinery.ModuleSpec(fullname, self, is_package=fullname != _TYPES)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == _TYPES:
            vars(module)["Sample"] = Sample
