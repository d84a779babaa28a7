"""A rank's share of a step, cut into optimizer steps and micro-batches."""

from dataclasses import dataclass

import torch
from torch import Tensor

from baton import Batch
from baton._grpo.objective import group_advantages
from baton._grpo.ranks import max_over_ranks

# What a micro-batch may hold when the job gives no size. Several FP32 copies of the logits are alive at once.
_MOST_TOKENS = 4096
_MOST_LOGITS = 1 << 27
# Fewer samples than this share are not worth a pass of their own.
_LEAST_SET_APART = 1 / 8


@dataclass(frozen=True, eq=False)
class MicroBatch:
    """`sampled_logprobs`, `stale` and `advantages` have one entry for each of `tokens[response_mask]`."""

    tokens: Tensor
    response_mask: Tensor
    groups: Tensor
    sampled_logprobs: Tensor
    stale: Tensor
    """Whether older weights sampled the token than those that the step begins with."""
    advantages: Tensor
    temperature: float


def cut_share(
    batch: Batch,
    micro_batch_size: int | None,
    accumulation: int | None,
    vocabulary: int,
    in_step: bool = False,
) -> list[list[MicroBatch]]:
    """The micro-batches of each optimizer step. All ranks get as many steps, so the last may be empty.

    With `in_step` they also get as many micro-batches, some with no response token.
    """
    advantages = group_advantages(batch.rewards, batch.groups)
    size = micro_batch_size or _affordable_size(batch, vocabulary)
    parts = [
        _micro_batch(batch, advantages, slice(start, start + size)) for start in range(0, len(batch), size)
    ]
    most_parts = int(max_over_ranks(torch.tensor(len(parts), device=batch.tokens.device)))
    if in_step:
        parts += [_idle(batch)] * (most_parts - len(parts))
    per_step = accumulation or max(most_parts, 1)
    return [parts[start : start + per_step] for start in range(0, most_parts, per_step)]


def set_apart_without_advantage(part: MicroBatch) -> list[MicroBatch]:
    """The same samples, with those whose advantage is 0 in a micro-batch of their own if they are many."""
    sample_of_token = part.response_mask.nonzero()[:, 0]
    teaches = torch.zeros_like(part.groups, dtype=torch.bool)
    teaches[sample_of_token[part.advantages != 0]] = True
    if not 0 < int(teaches.sum()) <= (1 - _LEAST_SET_APART) * len(teaches):
        return [part]

    def only(samples: Tensor) -> MicroBatch:
        tokens = samples[sample_of_token]
        by_sample = part.tokens[samples], part.response_mask[samples], part.groups[samples]
        by_token = part.sampled_logprobs[tokens], part.stale[tokens], part.advantages[tokens]
        return MicroBatch(*by_sample, *by_token, part.temperature)

    return [only(teaches), only(~teaches)]


def _affordable_size(batch: Batch, vocabulary: int) -> int:
    if not len(batch):
        return 1
    # A rollout function may return without having asked for a token.
    logits = max(1, int(batch.response_mask.sum(dim=1).max())) * vocabulary
    return max(1, min(_MOST_TOKENS // batch.tokens.shape[1], _MOST_LOGITS // logits))


def _idle(batch: Batch) -> MicroBatch:
    """Its passes make every collective of a real one, and add nothing to the gradient or the metrics."""
    tokens, nothing = batch.tokens.new_zeros(1, 2), batch.logprobs.new_zeros(0)
    return MicroBatch(
        tokens, tokens.bool(), tokens[:, 0], nothing, nothing.bool(), nothing, batch.temperature
    )


def _micro_batch(batch: Batch, advantages: Tensor, samples: slice) -> MicroBatch:
    width = int(batch.attention_mask[samples].sum(dim=1).max())
    mask = batch.response_mask[samples, :width]
    return MicroBatch(
        tokens=batch.tokens[samples, :width],
        response_mask=mask,
        groups=batch.groups[samples],
        sampled_logprobs=batch.logprobs[samples, :width][mask],
        stale=batch.versions[samples, :width][mask] < batch.step - 1,
        advantages=advantages[samples, None].expand_as(mask)[mask],
        temperature=batch.temperature,
    )
