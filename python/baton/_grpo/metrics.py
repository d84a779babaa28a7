"""A step's metrics, each a mean over the tokens that it applies to."""

import torch
from torch import Tensor

from baton._grpo.ranks import sum_over_ranks

# Every rank sums the same table, also one that has no samples.
_NAMES = (
    "loss",
    "kl",
    "clip_fraction",
    "entropy",
    "logprob/mean_abs_diff",
    "off_policy/share",
    "off_policy/mean_abs_diff",
    "off_policy/weight",
)


class TokenMeans:
    def __init__(self, device: torch.device) -> None:
        self._sums = {name: torch.zeros((), dtype=torch.float64, device=device) for name in _NAMES}
        self._counts = dict.fromkeys(_NAMES, 0)

    def add(self, name: str, values: Tensor) -> None:
        self._sums[name] += values.detach().sum()
        self._counts[name] += len(values)

    def own_sum(self, name: str) -> Tensor:
        return self._sums[name]

    def over_ranks(self) -> dict[str, float]:
        """Every rank must call this. A metric that applies to no token is left out."""
        own = torch.stack(list(self._sums.values()))
        sums, counts = sum_over_ranks(
            torch.stack([own, own.new_tensor(list(self._counts.values()))])
        ).tolist()
        return {name: total / count for name, total, count in zip(_NAMES, sums, counts, strict=True) if count}
