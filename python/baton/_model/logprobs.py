"""The probe's log-probabilities, computed the same way by trainer and engine."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn
from transformers import PreTrainedModel

from baton._messages import Floats, Logprobs


def candidate_logprobs(model: PreTrainedModel, request: Logprobs) -> Floats:
    """Row-major [tokens, candidates]. Leaves the model's mode and the random generators as they were."""
    device = model.device
    tokens = torch.tensor(request.tokens, dtype=torch.long, device=device)
    candidates = torch.tensor(request.candidates, dtype=torch.long, device=device)
    generators = torch.random.fork_rng(devices=[device] if device.type == "cuda" else [])
    with torch.no_grad(), generators, _evaluating(model):
        logits = model(input_ids=tokens[None], use_cache=False).logits[0]
        values: Floats = logits.float().log_softmax(-1)[:, candidates].flatten().cpu().numpy()
    return values


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training
