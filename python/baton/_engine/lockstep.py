"""The requests that an engine's ranks serve together.

Each rank hears them from its own worker, at its own moment or not at all. So the ranks vote before each
thing that they do. A rank that wants something opens a round, and the others join it whatever their state.
Between two rounds, a rank is free to pause, flush or sleep alone.
"""

import logging
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from time import monotonic
from typing import Any, Generic, TypeVar

from torch import Tensor
from transformers import PreTrainedModel

from baton._engine.crew import Crew, CrewLostError, Drawn, name_ranks
from baton._engine.decoder import Decoder
from baton._engine.rollout import Generation, Rollout
from baton._engine.sampling import Draw, sample_tokens
from baton._engine.votes import Decode, Probe, Requeue, Resume, Vote, decide
from baton._keys import content_key
from baton._messages import Error, Logprobs, LogprobValues, Message, Ok, Swapped
from baton._model.logprobs import candidate_logprobs

_Body = TypeVar("_Body")

_log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Pending(Generic[_Body]):
    id: int
    key: int
    body: _Body
    since: float = field(default_factory=monotonic)


class Lockstep:
    """Starts paused. Answers each request through `reply`."""

    def __init__(
        self,
        model: PreTrainedModel,
        max_batch: int,
        crew: Crew,
        reply: Callable[[int, Message], None],
        select_arena: Callable[[int], None],
    ) -> None:
        self.paused = True
        self._select_arena, self._served_arena = select_arena, 0
        self._model, self._crew, self._reply = model, crew, reply
        self._decoder = Decoder(model, max_batch, self._draw_together)
        self._version = 0
        # Either may name an arena, where the engine has two.
        self._resumes: list[_Pending[int | None]] = []
        self._probes: list[_Pending[tuple[Logprobs, int | None]]] = []
        # A request to generate is held, then waits for the other ranks, then is admitted to the decoder.
        self._held: list[_Pending[Generation]] = []
        self._waiting: list[_Pending[Generation]] = []
        self._admitted: dict[int, _Pending[Generation]] = {}
        self._request_of: dict[Rollout, _Pending[Generation]] = {}
        self._votes = [self._vote()] * crew.ranks
        # Whether the last round came to nothing, as it would again with the same votes.
        self._stalled = False

    @property
    def has_work(self) -> bool:
        vote = self._vote()
        is_news = not self._stalled or vote != self._votes[self._crew.rank]
        return (vote.asks and is_news) or self._crew.has_spoken

    @property
    def patience_s(self) -> float:
        """How long until a request has waited too long for the other ranks."""
        waits: list[_Pending[Any]] = [*self._resumes, *self._probes, *([] if self.paused else self._waiting)]
        return min((each.since for each in waits), default=inf) + self._crew.timeout_s - monotonic()

    def resume(self, request_id: int, version: int, arena: int | None = None) -> None:
        self._resumes.append(_Pending(request_id, version, arena))

    def probe(self, request_id: int, request: Logprobs, arena: int | None = None) -> None:
        key = content_key([request.tokens.tolist(), request.candidates.tolist(), arena is None])
        self._probes.append(_Pending(request_id, key, (request, arena)))

    def hold(self, request_id: int, generation: Generation) -> None:
        self._held.append(_Pending(request_id, generation.key(), generation))

    def release(self) -> None:
        """The held requests enter this rank's vote at once, so no round can admit only some of them."""
        self._waiting += [_Pending(each.id, each.key, each.body) for each in _drain(self._held)]

    def pause(self, abort: bool) -> None:
        self.paused = True
        self._give_up(inf, "was paused while it waited")
        # The gate is shut, so what was to follow the held requests may never come.
        self.release()
        if abort:
            for each in [*self._empty_decoder(), *_drain(self._waiting)]:
                self._reply(each.id, each.body.answer())

    def flush(self) -> None:
        """Drops the KV cache. Samples keep their tokens, and return to the head of the queue."""
        self._waiting[:0] = [_Pending(each.id, each.body.key(), each.body) for each in self._empty_decoder()]

    def step(self) -> None:
        """Holds a round if one is due, and does what it decides."""
        if self.has_work and not self._crew.lost:
            with suppress(CrewLostError):
                self._hold_round()
        if reason := self._crew.lost:
            self.flush()
            self.release()
            self._fail([*_drain(self._resumes), *_drain(self._probes), *_drain(self._waiting)], reason)
        elif self.patience_s <= 0:
            self._give_up(monotonic() - self._crew.timeout_s, f"waited {self._crew.timeout_s:g}s")

    def _empty_decoder(self) -> list[_Pending[Generation]]:
        self._decoder.clear()
        self._request_of.clear()
        admitted, self._admitted = self._admitted, {}
        return list(admitted.values())

    def _vote(self) -> Vote:
        resumes, probes, waiting = (
            tuple(each.key for each in queue) for queue in (self._resumes, self._probes, self._waiting)
        )
        return Vote(resumes, probes, not self.paused, len(self._admitted), waiting)

    def _hold_round(self) -> None:
        start = monotonic()
        self._votes = self._crew.exchange(self._vote())
        decision = decide(self._votes)
        self._stalled = decision is None
        match decision:
            case Resume(version):
                self._resume(version, start)
            case Probe(key):
                self._probe(key)
            case Requeue():
                self.flush()
            case Decode(admit):
                self._decode(admit)

    def _resume(self, version: int, round_start: float) -> None:
        request, cached_tokens = _take(self._resumes, version), self._decoder.cached_tokens
        # Whatever the worker has asked for, new weights never read a cache that old ones wrote.
        if version != self._version or request.body is not None:
            self.flush()
        if request.body is not None:
            self._select_arena(request.body)
            self._served_arena = request.body
        self._version, self.paused = version, False
        for each in self._waiting:
            each.since = monotonic()
        swapped = Swapped(version, monotonic() - round_start, cached_tokens)
        self._reply(request.id, Ok() if request.body is None else swapped)

    def _probe(self, key: int) -> None:
        probe = _take(self._probes, key)
        text, arena = probe.body
        if arena is not None:
            self._select_arena(arena)
        try:
            self._reply(probe.id, LogprobValues(candidate_logprobs(self._model, text)))
        except Exception as error:
            self._fail([probe], self._explain(error))
        if arena is not None:
            self._select_arena(self._served_arena)

    def _decode(self, admit: list[int]) -> None:
        for each in _take_all(self._waiting, admit):
            rollouts = [rollout for rollout in each.body.rollouts if not rollout.finish]
            self._admitted[each.id] = each
            self._request_of.update(dict.fromkeys(rollouts, each))
            self._decoder.add(rollouts)
        try:
            finished = self._decoder.step(self._version)
        except Exception as error:
            self._fail(self._empty_decoder(), self._explain(error))
            return
        for rollout in finished:
            each = self._request_of.pop(rollout)
            each.body.unfinished -= 1
            if not each.body.unfinished:
                del self._admitted[each.id]
                self._reply(each.id, each.body.answer())

    def _draw_together(self, logits: Tensor, draws: Sequence[Draw]) -> list[tuple[int, float]]:
        """Rank 0's tokens, so that no rounding can make the ranks' batches differ."""
        try:
            own = Drawn(sample_tokens(logits, draws))
        except FloatingPointError as error:
            own = Drawn([], str(error))
        drawn = self._crew.exchange(own)
        if failure := next((each.failure for each in drawn if each.failure), None):
            raise FloatingPointError(failure)
        return drawn[0].tokens

    def _explain(self, error: Exception) -> str:
        _log.exception("a forward pass failed")
        failure = f"{type(error).__name__}: {error}"
        if self._crew.ranks > 1 and not isinstance(error, FloatingPointError | CrewLostError):
            self._crew.break_up(failure)
        return self._crew.lost or failure

    def _give_up(self, older_than: float, how: str) -> None:
        """Fails requests that not all ranks have had. Those to generate outlast a pause."""
        queues: list[tuple[list[_Pending[Any]], str, list[tuple[int, ...]]]] = [
            (self._resumes, "continue_generation", [vote.resumes for vote in self._votes]),
            (self._probes, "logprobs", [vote.probes for vote in self._votes]),
        ]
        if not self.paused:
            ready = [vote.waiting if vote.serving else () for vote in self._votes]
            queues.append((self._waiting, "generate", ready))
        for queue, verb, keys_by_rank in queues:
            for each in [each for each in queue if each.since <= older_than]:
                queue.remove(each)
                awaited = name_ranks(rank for rank, keys in enumerate(keys_by_rank) if each.key not in keys)
                self._fail([each], f"{name_ranks([self._crew.rank])} {how} for {awaited} to join in {verb}")

    def _fail(self, requests: Iterable[_Pending[Any]], reason: str) -> None:
        for each in requests:
            self._reply(each.id, Error("failed", reason))


def _take(queue: list[_Pending[_Body]], key: int) -> _Pending[_Body]:
    return _take_all(queue, [key])[0]


def _take_all(queue: list[_Pending[_Body]], keys: Iterable[int]) -> list[_Pending[_Body]]:
    """For each key, the oldest request that has it."""
    by_key: defaultdict[int, deque[_Pending[_Body]]] = defaultdict(deque)
    for each in queue:
        by_key[each.key].append(each)
    taken = [by_key[key].popleft() for key in keys]
    gone = set(taken)
    queue[:] = [each for each in queue if each not in gone]
    return taken


def _drain(queue: list[_Pending[_Body]]) -> list[_Pending[_Body]]:
    taken = queue.copy()
    queue.clear()
    return taken
