"""Contexts that advance together through the model, and their KV cache."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import DynamicCache, PreTrainedModel

from baton._engine.traits import Traits

Context = tuple[int, ...]


class Batch:
    """`logits` has a row per context, for its next token. Contexts are padded on the left."""

    def __init__(self, model: PreTrainedModel, traits: Traits, contexts: Sequence[Context]) -> None:
        self._model = model
        self._traits = traits
        self._device = model.device
        self._cache: Any = DynamicCache(config=model.config) if traits.cache_argument else None

        # The samples of one prompt share their prefill.
        row_of = {context: row for row, context in enumerate(dict.fromkeys(contexts))}
        self.lengths = [len(context) for context in row_of]
        padded = np.zeros((len(row_of), max(self.lengths)), np.int64)
        for context, row in row_of.items():
            padded[row, -len(context) :] = context
        self._tokens = torch.from_numpy(padded).to(self._device)
        self.logits = self._forward(padded.shape[1])
        if len(row_of) < len(contexts):
            self.select([row_of[context] for context in contexts])

    def advance(self, tokens: Sequence[int]) -> None:
        self._tokens = torch.cat([self._tokens, torch.tensor(tokens, device=self._device)[:, None]], dim=1)
        self.lengths = [length + 1 for length in self.lengths]
        self.logits = self._forward(self._tokens.shape[1] if self._cache is None else 1)

    def select(self, rows: Sequence[int]) -> None:
        index = torch.tensor(rows, device=self._device)
        self.lengths = [self.lengths[row] for row in rows]
        self._tokens = self._tokens[index]
        self.logits = self.logits[index]
        if self._cache is not None:
            self._cache.reorder_cache(index)

    def copy_of(self, rows: Sequence[int]) -> "Batch":
        """Only for a model that merges."""
        twin = copy(self)
        twin._cache = copy(self._cache)
        twin._cache.layers = [copy(layer) for layer in self._cache.layers]
        twin.select(rows)
        return twin

    def merge(self, other: "Batch") -> None:
        """Appends the other's rows, and drops the padding that no row needs any more."""
        self.lengths += other.lengths
        width = max(self.lengths)

        def joined(*parts: Tensor) -> Tensor:
            return torch.cat([pad(part, (0, 0, width - part.shape[-2], 0)) for part in parts])

        self._tokens = joined(self._tokens[..., None], other._tokens[..., None])[..., 0]
        self.logits = torch.cat([self.logits, other.logits])
        for ours, theirs in zip(self._cache.layers, other._cache.layers, strict=True):
            if ours.is_initialized:
                ours.keys, ours.values = joined(ours.keys, theirs.keys), joined(ours.values, theirs.values)

    def _forward(self, new_tokens: int) -> Tensor:
        inputs: dict[str, Any] = {"use_cache": self._cache is not None, **self._traits.fixed_inputs}
        if self._traits.cache_argument:
            inputs[self._traits.cache_argument] = self._cache
        if self._traits.keeps_last_logits:
            inputs["logits_to_keep"] = 1
        if self._traits.pads:
            lengths = torch.tensor(self.lengths, device=self._device)
            positions = torch.arange(-self._tokens.shape[1], 0, device=self._device) + lengths[:, None]
            inputs["attention_mask"] = (positions >= 0).long()
            inputs["position_ids"] = positions[:, -new_tokens:].clamp(min=0)
        logits: Tensor = self._model(input_ids=self._tokens[:, -new_tokens:].contiguous(), **inputs).logits
        return logits[:, -1].contiguous()
