"""What a trainer's loop receives each step."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from baton import _messages


@dataclass(frozen=True, eq=False)
class Batch:
    """This rank's share of a step: whole groups of samples, possibly none. Groups may differ in size.

    The first five tensors are [samples, longest sample]. A row holds the prompt, then the response, then
    padding, and column t of each describes `tokens[:, t]`. The last three are [samples].
    """

    step: int
    temperature: float
    logprob_convention: str
    """`scaled_logits`: log_softmax(logits / temperature) over the whole vocabulary, before top-p."""
    tokens: torch.Tensor
    """int64, padded with 0."""
    attention_mask: torch.Tensor
    """bool, true on the prompt and the response, a tool's tokens included."""
    response_mask: torch.Tensor
    """bool, true on the tokens that the engine sampled."""
    logprobs: torch.Tensor
    """float32, the engine's log-probability of each sampled token, and 0 elsewhere."""
    versions: torch.Tensor
    """int64, the weight version that sampled each token, and -1 elsewhere."""
    rewards: torch.Tensor
    """float32."""
    groups: torch.Tensor
    """int64, counted from 0 on this rank. The samples of a group answer one prompt and are adjacent."""
    rows: torch.Tensor
    """int64, the prompt's row in the data, counted from 0."""

    def __len__(self) -> int:
        return len(self.tokens)

    @classmethod
    def _from_message(cls, message: _messages.Batch, device: torch.device | str) -> Self:
        samples = [sample for group in message.groups for sample in group.samples]
        shape = len(samples), max((len(s.prompt) + len(s.response) for s in samples), default=0)
        tokens = np.zeros(shape, np.int64)
        attention_mask = np.zeros(shape, np.bool_)
        response_mask = np.zeros(shape, np.bool_)
        logprobs = np.zeros(shape, np.float32)
        versions = np.full(shape, -1, np.int64)
        for index, sample in enumerate(samples):
            response = slice(len(sample.prompt), len(sample.prompt) + len(sample.response))
            tokens[index, : response.start] = sample.prompt
            tokens[index, response] = sample.response
            attention_mask[index, : response.stop] = True
            response_mask[index, response] = sample.versions != _messages.NOT_SAMPLED
            logprobs[index, response] = sample.logprobs
            versions[index, response] = sample.versions
        rewards = [reward for group in message.groups for reward in group.rewards]
        groups = [index for index, group in enumerate(message.groups) for _ in group.samples]
        return cls(
            step=message.step,
            temperature=message.temperature,
            logprob_convention=message.logprob_convention,
            tokens=torch.from_numpy(tokens).to(device),
            attention_mask=torch.from_numpy(attention_mask).to(device),
            response_mask=torch.from_numpy(response_mask).to(device),
            logprobs=torch.from_numpy(logprobs).to(device),
            versions=torch.from_numpy(versions).to(device),
            rewards=torch.tensor(rewards, dtype=torch.float32, device=device),
            groups=torch.tensor(groups, dtype=torch.int64, device=device),
            rows=torch.tensor([sample.row for sample in samples], dtype=torch.int64, device=device),
        )
