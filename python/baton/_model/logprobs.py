"""The probe's log-probabilities, computed the same way by trainer and engine."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import type_before_parametrizations
from transformers import PreTrainedModel

from baton._messages import Floats, Logprobs

# Bounds the memory that widening the output head takes.
_HEAD_ROWS = 4096


def candidate_logprobs(model: PreTrainedModel, request: Logprobs) -> Floats:
    """Row-major [tokens, candidates]. Leaves the model's mode and the random generators as they were."""
    device = model.device
    tokens = torch.tensor(request.tokens, dtype=torch.long, device=device)
    candidates = torch.tensor(request.candidates, dtype=torch.long, device=device)
    generators = torch.random.fork_rng(devices=[device] if device.type == "cuda" else [])
    with torch.no_grad(), generators, _evaluating(model), _wide_logits(model):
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


@contextmanager
def _wide_logits(model: PreTrainedModel) -> Iterator[None]:
    """GPT-2's logits share so large an offset that rounding them to BF16 would be the main error."""
    head = model.get_output_embeddings()
    if head is not None and type_before_parametrizations(head) is nn.Linear:
        # An engine rank's own hook then joins the ranks' logits.
        with head.register_forward_hook(_recompute_in_float32, prepend=True):
            yield
    else:
        yield


def _recompute_in_float32(head: nn.Linear, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    if output.dtype == torch.float32:
        return output
    hidden = inputs[0].float()
    logits = torch.cat([hidden @ rows.float().T for rows in head.weight.split(_HEAD_ROWS)], dim=-1)
    return logits if head.bias is None else logits + head.bias
