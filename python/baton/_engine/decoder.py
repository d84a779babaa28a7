"""Decides which rollouts run together, and gives each of them a token per step."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor
from transformers import PreTrainedModel

from baton._engine.batch import Batch, Context
from baton._engine.lane import Lane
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
        self._lanes: list[Lane] = []
        # The last prompt and its prefill, for the rest of a group whose samples come one by one.
        self._kept: tuple[Context, Batch] | None = None

    @property
    def cached_tokens(self) -> int:
        return sum(sum(lane.batch.lengths) for lane in self._lanes)

    def add(self, rollouts: Iterable[Rollout]) -> None:
        self._waiting.extend(rollouts)

    def clear(self) -> None:
        """Drops the rollouts and their KV cache."""
        self._lanes, self._kept = [], None
        self._waiting.clear()

    @torch.inference_mode()
    def step(self, version: int) -> list[Rollout]:
        """Returns the rollouts that have finished."""
        for lane in self._lanes:
            lane.advance()
        if not self._lanes or self._can_refill():
            self._lanes += self._prefill(self._take_newcomers())
        self._join_lanes()

        running = [rollout for lane in self._lanes for rollout in lane.rollouts]
        logits = torch.cat([lane.batch.logits for lane in self._lanes])
        sampled = self._sample_tokens(logits, [rollout.next_draw() for rollout in running])
        for rollout, (token, logprob) in zip(running, sampled, strict=True):
            rollout.append(token, logprob, version)

        for lane in self._lanes:
            lane.retire_finished()
        self._lanes = [lane for lane in self._lanes if lane.rollouts]
        if not self._lanes and not self._waiting:
            # An idle rank may be flushed alone, and must not then differ from the others.
            self.clear()
        return [rollout for rollout in running if rollout.finish]

    @property
    def _room(self) -> int:
        return self._max_batch - sum(len(lane.rollouts) for lane in self._lanes)

    def _can_refill(self) -> bool:
        wanted = min(len(self._waiting), _REFILL_SHARE * self._max_batch)
        return self._traits.merges and self._room >= wanted > 0

    def _join_lanes(self) -> None:
        lanes, self._lanes = self._lanes, []
        for lane in lanes:
            if host := next((host for host in self._lanes if host.suits(lane)), None):
                host.absorb(lane)
            else:
                self._lanes.append(lane)

    def _prefill(self, newcomers: dict[Rollout, Context]) -> list[Lane]:
        if not self._traits.merges:
            return [self._new_lane(newcomers)]
        lanes = []
        if self._kept is not None:
            prompt, prefilled = self._kept
            if twins := [rollout for rollout, context in newcomers.items() if context == prompt]:
                lanes.append(Lane(prefilled.copy_of([0] * len(twins)), twins, has_partial=False))
                newcomers = {rollout: context for rollout, context in newcomers.items() if context != prompt}
        for part in _by_length(newcomers):
            lanes.append(lane := self._new_lane(part))
            if (last := lane.rollouts[-1]).came_alone and not last.has_begun:
                self._kept = part[last], lane.batch.copy_of([len(part) - 1])
        return lanes

    def _new_lane(self, contexts: dict[Rollout, Context]) -> Lane:
        batch = Batch(self._model, self._traits, list(contexts.values()))
        return Lane(batch, list(contexts), any(rollout.has_begun for rollout in contexts))

    def _take_newcomers(self) -> dict[Rollout, Context]:
        newcomers: dict[Rollout, Context] = {}
        distinct: set[Context] = set()
        passed_over: list[Rollout] = []
        width, room = 0, self._room
        while self._waiting and len(newcomers) < room:
            context = self._waiting[0].context()
            if newcomers and not self._traits.pads and len(context) != width:
                passed_over.append(self._waiting.popleft())
                continue
            distinct.add(context)
            width = max(width, len(context))
            if self._traits.merges and len(distinct) > 1 and len(distinct) * width > _PREFILL_TOKENS:
                break
            newcomers[self._waiting.popleft()] = context
        self._waiting.extendleft(reversed(passed_over))
        return newcomers


def _by_length(newcomers: dict[Rollout, Context]) -> list[dict[Rollout, Context]]:
    """Partial samples differ in length far more than prompts, and one pass would pad all to the longest."""
    parts: defaultdict[int, dict[Rollout, Context]] = defaultdict(dict)
    for rollout, context in newcomers.items():
        parts[len(context).bit_length() if rollout.has_begun else 0][rollout] = context
    return list(parts.values())
