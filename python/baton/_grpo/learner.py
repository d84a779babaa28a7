"""One rank's model and optimizer, and the step that trains them."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor import DTensor
from transformers import PreTrainedModel

from baton import Batch, load_model
from baton._grpo.forward import recompute_activations, response_logits
from baton._grpo.metrics import TokenMeans
from baton._grpo.objective import clipped_loss, kl_estimate, tapered_weights
from baton._grpo.ranks import max_over_ranks, sharded_gradient_norm, sum_gradients, sum_over_ranks
from baton._grpo.sharding import load_sharded
from baton._grpo.shares import MicroBatch, cut_share, set_apart_without_advantage


class Learner:
    """The models stay in evaluation mode: with dropout on, they would not be the policy that sampled."""

    def __init__(self, job: Mapping[str, Any], model_path: str, device: torch.device) -> None:
        self._settings = job["trainer"]
        self._device = device
        self._autocast = device.type == "cuda" and job["model"]["dtype"] == "bfloat16"
        # The one shard of a single rank is the whole model.
        self._sharded = self._settings.get("sharding") == "fsdp2" and dist.is_initialized()
        self.model = self._load(model_path, job["seed"])
        self.reference = self._load_reference(model_path, job["seed"])
        if self._settings["activation_checkpointing"]:
            recompute_activations(self.model)
        self._parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self.optimizer = _build_optimizer(self._parameters, self._settings)

    def train(self, batch: Batch) -> dict[str, float]:
        """Every rank must call this. Each gets the same metrics, which cover all ranks' samples."""
        if batch.logprob_convention != "scaled_logits":
            raise ValueError(f"cannot recompute log-probabilities given as '{batch.logprob_convention}'")
        vocabulary = self.model.config.get_text_config().vocab_size
        updates = cut_share(
            batch,
            self._settings["micro_batch_size"],
            self._settings["accumulation"],
            vocabulary,
            self._sharded,
        )
        # A KL term has a gradient on every sample, and sharded ranks must all make the same passes.
        skips = self.reference is None and not self._sharded
        if skips:
            updates = [
                [each for part in parts for each in set_apart_without_advantage(part)] for parts in updates
            ]
        counts = [sum(len(part.advantages) for part in parts) for parts in updates]
        counts = sum_over_ranks(torch.tensor(counts, dtype=torch.int64, device=self._device)).tolist()
        # Later optimizer steps run on weights that have moved, so their samples meet the starting ones now.
        with torch.no_grad():
            start_logprobs = {
                part: _chosen(self._distributions(self.model, part), part)
                for parts in updates[1:]
                for part in parts
            }
        means, norms = TokenMeans(self._device), []
        for parts, count in zip(updates, counts, strict=True):
            for part in parts:
                with torch.set_grad_enabled(not skips or bool(part.advantages.any())):
                    self._backward(part, start_logprobs.get(part), count, means)
            norms.append(self._step_optimizer(batch.step, means.own_sum("loss")))
        return means.over_ranks() | {"grad_norm": sum(norms) / len(norms)}

    def _load(self, path: str, seed: int) -> PreTrainedModel:
        if self._sharded:
            return load_sharded(path, seed, self._device)
        model = load_model(path, seed=seed)
        torch.nn.Module.to(model, self._device)
        return model

    def _load_reference(self, model_path: str, seed: int) -> PreTrainedModel | None:
        if self._settings["kl_coefficient"] == 0:
            return None
        path = self._settings["reference_model"]
        if path is None and not self._sharded:
            reference = copy.deepcopy(self.model)
        else:
            reference = self._load(path or model_path, seed)
        reference.requires_grad_(False)
        return reference

    def _distributions(self, model: PreTrainedModel, part: MicroBatch) -> Tensor:
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._autocast):
            logits = response_logits(model, part.tokens, part.response_mask, part.groups)
        return (logits.float() / part.temperature).log_softmax(dim=-1)

    def _backward(
        self, part: MicroBatch, start_logprobs: Tensor | None, tokens_in_update: int, means: TokenMeans
    ) -> None:
        """Adds the micro-batch's part of the gradient. Without `start_logprobs`, no weight has moved yet."""
        # The reference runs first, so that its logits are gone before the model's activations pile up.
        reference = None
        if self.reference is not None:
            reference = _chosen(self._distributions(self.reference, part), part)
        distributions = self._distributions(self.model, part)
        logprobs = _chosen(distributions, part)
        means.add("entropy", _entropy(distributions.detach()))
        del distributions
        if start_logprobs is None:
            start_logprobs = logprobs.detach()
        # A clip around older weights would silence the stale tokens that the steps since have moved.
        anchor = torch.where(part.stale, start_logprobs, part.sampled_logprobs)
        weights = tapered_weights(anchor, part.sampled_logprobs, part.advantages)
        loss, clipped = clipped_loss(
            logprobs, anchor, weights * part.advantages, self._settings["clip_range"]
        )
        gap = (start_logprobs - part.sampled_logprobs).abs()
        means.add("clip_fraction", clipped)
        means.add("logprob/mean_abs_diff", gap[~part.stale])
        means.add("off_policy/share", part.stale)
        means.add("off_policy/mean_abs_diff", gap[part.stale])
        means.add("off_policy/weight", weights[part.stale])
        if reference is not None:
            kl = kl_estimate(logprobs, reference)
            loss = loss + self._settings["kl_coefficient"] * kl
            means.add("kl", kl)
        means.add("loss", loss)
        if torch.is_grad_enabled():
            (loss.sum() / tokens_in_update).backward()

    def _step_optimizer(self, step: int, loss_so_far: Tensor) -> float:
        """Returns the gradient's norm before clipping."""
        norm = sharded_gradient_norm(self._parameters) if self._sharded else sum_gradients(self._parameters)
        finite = torch.stack([loss_so_far.isfinite(), norm.isfinite()])
        bad_losses, bad_norms = sum_over_ranks((~finite).long()).tolist()
        if bad_losses or bad_norms:
            raise FloatingPointError(
                f"step {step}: the {'loss' if bad_losses else 'gradient'} is not finite; "
                "a lower trainer.learning_rate may help"
            )
        # Ranks with different thread counts could round the norm differently, and then clip differently.
        norm = max_over_ranks(norm)
        if self._settings["max_grad_norm"] > 0:
            torch.nn.utils.clip_grads_with_norm_(self._parameters, self._settings["max_grad_norm"], norm)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return float(norm)


def _chosen(distributions: Tensor, part: MicroBatch) -> Tensor:
    return distributions.gather(1, part.tokens[part.response_mask].unsqueeze(1)).squeeze(1)


def _entropy(distributions: Tensor) -> Tensor:
    probabilities = distributions.exp()
    return -probabilities.xlogy_(probabilities).sum(dim=-1)


def _build_optimizer(parameters: Sequence[Tensor], settings: Mapping[str, Any]) -> torch.optim.Optimizer:
    common = {"lr": settings["learning_rate"], "weight_decay": settings["weight_decay"]}
    if settings["optimizer"] == "sgd":
        # DTensor has no fused SGD.
        return torch.optim.SGD(parameters, fused=not isinstance(parameters[0], DTensor), **common)
    betas = settings["beta1"], settings["beta2"]
    return torch.optim.AdamW(parameters, betas=betas, eps=settings["epsilon"], fused=True, **common)
