"""Decides which rollouts run together, and gives each of them a token per step."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor
from transformers import PreTrainedModel

from baton._engine.batch import Batch
from baton._engine.rollout import Rollout
from baton._engine.sampling import Draw
from baton._engine.traits import traits_of

# Bounds a prefill's activations, and how long it keeps a pause waiting.
_PREFILL_TOKENS = 16384
# A prefill holds up the running batch, so a long queue waits until this share of the batch is free.
_REFILL_SHARE = 0.25

Sampler = Callable[[Tensor, Sequence[Draw]], list[tuple[int, float]]]


class Decoder:
    def __init__(self, model: PreTrainedModel, max_batch: int, sample_tokens: Sampler) -> None:
        self._sample_tokens = sample_tokens
        self._model = model
        self._traits = traits_of(model)
        self._max_batch = max_batch
        self._waiting: deque[Rollout] = deque()
        self._running: list[Rollout] = []
        self._batch: Batch | None = None
        # The running rollouts' newest tokens, which the batch has yet to see.
        self._sampled: list[int] = []

    def add(self, rollouts: Iterable[Rollout]) -> None:
        self._waiting.extend(rollout for rollout in rollouts if not rollout.finish)

    def clear(self) -> None:
        """Drops the rollouts and their KV cache."""
        self._running, self._batch = [], None
        self._waiting.clear()

    @torch.inference_mode()
    def step(self, version: int) -> None:
        batch = self._batch
        if batch is None:
            batch = self._prefill()
        else:
            batch.advance(self._sampled)
            if self._can_refill():
                batch.merge(self._prefill())

        sampled = self._sample_tokens(batch.logits, [rollout.next_draw() for rollout in self._running])
        for rollout, (token, logprob) in zip(self._running, sampled, strict=True):
            rollout.append(token, logprob, version)

        rows = [row for row, rollout in enumerate(self._running) if not rollout.finish]
        if 0 < len(rows) < len(self._running):
            batch.select(rows)
        self._running = [self._running[row] for row in rows]
        self._sampled = [sampled[row][0] for row in rows]
        self._batch = batch if rows else None

    def _can_refill(self) -> bool:
        room = self._max_batch - len(self._running)
        return self._traits.merges and room >= min(len(self._waiting), _REFILL_SHARE * self._max_batch) > 0

    def _prefill(self) -> Batch:
        """Moves rollouts from the queue to the running ones, and returns a batch of these newcomers."""
        contexts: list[tuple[int, ...]] = []
        distinct: set[tuple[int, ...]] = set()
        passed_over: list[Rollout] = []
        width = 0
        while self._waiting and len(self._running) < self._max_batch:
            context = self._waiting[0].context()
            if contexts and not self._traits.pads and len(context) != width:
                passed_over.append(self._waiting.popleft())
                continue
            distinct.add(context)
            width = max(width, len(context))
            if self._traits.merges and len(distinct) > 1 and len(distinct) * width > _PREFILL_TOKENS:
                break
            contexts.append(context)
            self._running.append(self._waiting.popleft())
        self._waiting.extendleft(reversed(passed_over))
        return Batch(self._model, self._traits, contexts)
