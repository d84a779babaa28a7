"""From logits to tokens."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

import torch
from torch import Tensor


class Draw(NamedTuple):
    temperature: float
    top_p: float
    uniform: float


def uniform_for(seed: int, index: int) -> float:
    """A number in [0, 1) that depends on nothing else, so neither batching nor a pause changes it."""
    bits = int.from_bytes(blake2b(f"{seed} {index}".encode(), digest_size=8).digest())
    return (bits >> 11) / (1 << 53)


def sample_tokens(logits: Tensor, draws: Sequence[Draw]) -> list[tuple[int, float]]:
    """A token for each row, with its log-probability at the row's temperature and before top-p."""
    settings = torch.tensor(draws, dtype=torch.float64, device=logits.device)
    temperature, top_p, uniform = settings.split(1, dim=1)
    logprobs = (logits.float() / temperature.float()).log_softmax(-1)
    probabilities = logprobs.double().exp_()
    if any(draw.top_p < 1 for draw in draws):
        probabilities.masked_fill_(_outside_nucleus(probabilities, top_p), 0)
    cumulative = probabilities.cumsum_(-1)
    tokens = torch.searchsorted(cumulative, uniform * cumulative[:, -1:], right=True)
    # A row of NaN finds no token, and on a GPU an index out of range would be fatal.
    tokens.clamp_(max=logits.shape[-1] - 1)
    finite = logprobs.amin(-1, keepdim=True).isfinite()
    rows = torch.cat([tokens.double(), logprobs.gather(1, tokens).double(), finite.double()], dim=1).tolist()
    if not all(is_finite for _, _, is_finite in rows):
        raise FloatingPointError("the model's logits are not finite")
    return [(int(token), logprob) for token, logprob, _ in rows]


def _outside_nucleus(probabilities: Tensor, top_p: Tensor) -> Tensor:
    descending, order = probabilities.sort(dim=-1, descending=True, stable=True)
    outside = (descending.cumsum(-1) - descending >= top_p) & (top_p < 1)
    return torch.empty_like(outside).scatter_(1, order, outside)
