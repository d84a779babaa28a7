"""The arithmetic of GRPO, as docs/grpo.md states it."""

import torch
from torch import Tensor

_STD_EPSILON = 1e-6


def group_advantages(rewards: Tensor, groups: Tensor) -> Tensor:
    """Each reward less its group's mean, over the group's population standard deviation."""
    sizes = torch.bincount(groups)

    def group_mean(values: Tensor) -> Tensor:
        return (values.new_zeros(len(sizes)).index_add(0, groups, values) / sizes)[groups]

    # In float64 the mean of equal float32 rewards is exact, so their advantages are exactly 0.
    centred = rewards.double() - group_mean(rewards.double())
    return (centred / (group_mean(centred.square()).sqrt() + _STD_EPSILON)).float()


def clipped_loss(
    logprobs: Tensor, anchor_logprobs: Tensor, advantages: Tensor, clip_range: float
) -> tuple[Tensor, Tensor]:
    """Each token's loss, and whether clipping took its gradient away."""
    ratio = (logprobs - anchor_logprobs).exp()
    plain = -advantages * ratio
    bounded = -advantages * ratio.clamp(1 - clip_range, 1 + clip_range)
    clipped = bounded > plain
    return torch.where(clipped, bounded, plain), clipped


def tapered_weights(anchor_logprobs: Tensor, sampled_logprobs: Tensor, advantages: Tensor) -> Tensor:
    """A bad token counts less as the model gives it up. A good one that it lost must still pull it back."""
    importance = (anchor_logprobs - sampled_logprobs).exp()
    return torch.where(advantages > 0, 1, importance.clamp(max=1))


def kl_estimate(logprobs: Tensor, reference_logprobs: Tensor) -> Tensor:
    """Per token, an estimate of KL(policy || reference) that is never negative."""
    log_ratio = reference_logprobs - logprobs
    return log_ratio.expm1() - log_ratio
