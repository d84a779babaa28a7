"""Rollouts that share a forward pass."""

from dataclasses import dataclass

from baton._engine.batch import Batch
from baton._engine.rollout import Rollout

# About as much padding, in tokens, as costs what one more forward pass does.
_CHEAP_PADDING = 8192


@dataclass
class Lane:
    """`batch` has a row for each rollout, and has yet to see the token that each sampled last."""

    batch: Batch
    rollouts: list[Rollout]
    has_partial: bool
    """Whether a rollout had tokens when it joined."""

    def suits(self, other: "Lane") -> bool:
        # The plain schedule has no partial samples, so the rounding of its logits never depends on this rule.
        if not (self.has_partial or other.has_partial):
            return True
        lengths = self.batch.lengths + other.batch.lengths
        return len(lengths) * max(lengths) - sum(lengths) <= max(_CHEAP_PADDING, sum(lengths))

    def absorb(self, other: "Lane") -> None:
        self.batch.merge(other.batch)
        self.rollouts += other.rollouts
        self.has_partial |= other.has_partial

    def advance(self) -> None:
        self.batch.advance([rollout.last_token for rollout in self.rollouts])

    def retire_finished(self) -> None:
        rows = [row for row, rollout in enumerate(self.rollouts) if not rollout.finish]
        if 0 < len(rows) < len(self.rollouts):
            self.batch.select(rows)
        self.rollouts = [self.rollouts[row] for row in rows]
