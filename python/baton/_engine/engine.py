"""The engine's answers to its worker, with no socket of its own."""

from collections.abc import Callable, Set
from math import inf
from typing import Protocol

import torch
from torch import Tensor
from torch._C._distributed_c10d import FileStore

from baton._channel import Request, RequestError, unexpected
from baton._engine.checks import InputChecks
from baton._engine.crew import Crew
from baton._engine.cuts import apply_cuts
from baton._engine.groups import open_groups
from baton._engine.lockstep import Lockstep
from baton._engine.rollout import Generation
from baton._engine.shard import shard_of
from baton._engine.weights import bind_arena
from baton._messages import (
    ContinueGeneration,
    Flush,
    Generate,
    LoadModel,
    Logprobs,
    Message,
    Ok,
    PauseGeneration,
    ProbeArena,
    Sleep,
    SwapArena,
    Tag,
    WakeUp,
)
from baton._model.skeleton import build_skeleton

_TAGS: frozenset[Tag] = frozenset({"weights", "kv_cache"})


class Arena(Protocol):
    def map(self) -> Tensor:
        """The arena's bytes, at the same address each time."""

    def select(self, half: int) -> None:
        """Puts other memory behind that address: 1 is the shadow, and 0 the arena itself."""

    def unmap(self) -> None: ...


class Engine:
    """Starts paused and asleep. `reply` sends the answers that `handle` has deferred."""

    def __init__(
        self,
        reply: Callable[[int, Message], None],
        open_arena: Callable[[str, str], Arena],
        return_free_memory: Callable[[torch.device], None],
    ) -> None:
        self._reply = reply
        self._open_arena = open_arena
        self._return_free_memory = return_free_memory
        self._load: LoadModel | None = None
        self._asleep = set(_TAGS)

    @property
    def has_work(self) -> bool:
        return self._load is not None and self._lockstep.has_work

    @property
    def idle_s(self) -> float:
        """How long `step` can be put off, unless a request comes or one of `descriptors` is readable."""
        if self._load is None:
            return inf
        return 0 if self.has_work else max(self._lockstep.patience_s, 0)

    @property
    def descriptors(self) -> list[int]:
        return [] if self._load is None else self._crew.descriptors

    def handle(self, request: Request) -> Message | None:
        match request.body:
            case LoadModel() as load:
                self._load_model(load)
            case _ if self._load is None:
                raise RequestError("refused", "no model is loaded")
            case Generate() as generate:
                return self._generate(request.id, generate)
            case Logprobs() as logprobs:
                self._require_awake()
                self._checks.check_logprobs(logprobs)
                self._lockstep.probe(request.id, logprobs)
                return self._try_at_once()
            case ProbeArena(arena=half, text=text):
                self._require_awake({"weights"})
                self._checks.check_logprobs(text)
                self._lockstep.probe(request.id, text, half)
                return self._try_at_once()
            case SwapArena(version=version, arena=half):
                self._require_awake()
                self._lockstep.resume(request.id, version, half)
                return self._try_at_once()
            case PauseGeneration(abort=abort):
                self._pause(abort)
            case Flush():
                self._lockstep.flush()
            case ContinueGeneration(version=version):
                self._require_awake()
                self._lockstep.resume(request.id, version)
                return self._try_at_once()
            case Sleep(tags=tags):
                self._sleep(_own_tags(tags))
            case WakeUp(tags=tags):
                self._wake(_own_tags(tags), self._load)
            case _:
                raise unexpected(request)
        return Ok()

    def step(self) -> None:
        """Gives each running sample one token, or serves another request that all ranks have had."""
        if self._load is not None:
            self._lockstep.step()

    def _load_model(self, load: LoadModel) -> None:
        if self._load is not None:
            raise RequestError("refused", "a model is loaded already")
        if load.max_batch < 1:
            raise RequestError("bad_input", f"max_batch is {load.max_batch}, not above 0")
        self._shard = shard = shard_of(load)
        self._device = torch.device(load.device)
        if self._device.type == "cuda":
            torch.cuda.set_device(self._device)
        self._model = build_skeleton(load.model_folder, getattr(torch, load.dtype))
        self._crew = Crew(shard.rank, shard.parallel.ranks, load.timeout_s or inf)
        if shard.parallel.ranks > 1:
            store = FileStore(str(load.rendezvous), shard.parallel.ranks)
            self._crew.connect(
                store, f"{load.memory_socket}-crew", load.startup_timeout_s or self._crew.timeout_s
            )
            apply_cuts(self._model, shard, open_groups(shard, store, self._device, self._crew.timeout_s))
        self._checks = InputChecks(self._model)
        self._arena = self._open_arena(load.memory_socket, load.device)
        self._lockstep = Lockstep(self._model, load.max_batch, self._crew, self._reply, self._select)
        self._bound = False
        self._load = load

    def _generate(self, request_id: int, request: Generate) -> Message | None:
        try:
            self._checks.check_generate(request)
            generation = Generation(request)
            if not generation.unfinished:
                return generation.answer()
            self._lockstep.hold(request_id, generation)
            return None
        finally:
            # Also a request that is refused, or has nothing to generate, ends the wait of those before it.
            if not request.more:
                self._lockstep.release()

    def _try_at_once(self) -> Message | None:
        """The next request may be a pause, which would end the wait for the other ranks."""
        self.step()
        return None

    def _pause(self, abort: bool) -> None:
        self._lockstep.pause(abort)
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)

    def _sleep(self, tags: set[Tag]) -> None:
        if not self._lockstep.paused:
            raise RequestError("refused", "generation must be paused before the engine sleeps")
        # Requests that came since the pause may still be waiting for the other ranks.
        self._lockstep.pause(abort=False)
        falling_asleep = tags - self._asleep
        self._asleep |= tags
        if "weights" in falling_asleep:
            self._arena.unmap()
        if "kv_cache" in falling_asleep:
            self._lockstep.flush()
            self._return_free_memory(self._device)

    def _wake(self, tags: set[Tag], load: LoadModel) -> None:
        if "weights" in tags & self._asleep:
            arena = self._arena.map()
            if not self._bound:
                bind_arena(self._model, self._shard, load.moe_layout, arena)
                self._bound = True
        self._asleep -= tags

    def _select(self, half: int) -> None:
        try:
            self._arena.select(half)
        except RuntimeError as error:
            # Nobody knows which weights are mapped now, so no request may be served.
            raise SystemExit(f"cannot swap the engine's arenas: {error}") from error

    def _require_awake(self, tags: Set[Tag] = _TAGS) -> None:
        if self._asleep & tags:
            raise RequestError("refused", f"still asleep: {', '.join(sorted(self._asleep))}")


def _own_tags(tags: list[Tag]) -> set[Tag]:
    if foreign := set(tags) - _TAGS:
        raise RequestError("refused", f"an engine has no {', '.join(sorted(foreign))}")
    return set(tags)
