"""The engine's answers to its worker, with no socket of its own."""

import logging
from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from baton._channel import Request, RequestError, unexpected
from baton._engine.checks import InputChecks
from baton._engine.decoder import Decoder
from baton._engine.rollout import Generation
from baton._engine.weights import bind_arena
from baton._messages import (
    ContinueGeneration,
    Error,
    Flush,
    Generate,
    LoadModel,
    Logprobs,
    LogprobValues,
    Message,
    Ok,
    PauseGeneration,
    Sleep,
    Tag,
    WakeUp,
)
from baton._model.logprobs import candidate_logprobs
from baton._model.skeleton import build_skeleton

_TAGS: frozenset[Tag] = frozenset({"weights", "kv_cache"})

_log = logging.getLogger(__name__)


class Arena(Protocol):
    def map(self) -> Tensor:
        """The arena's bytes, at the same address each time."""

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
        self._paused = True
        self._version = 0
        self._generations: dict[int, Generation] = {}

    @property
    def has_work(self) -> bool:
        return bool(self._generations) and not self._paused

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
                return LogprobValues(candidate_logprobs(self._model, logprobs))
            case PauseGeneration(abort=abort):
                self._pause(abort)
            case Flush():
                self._decoder.flush()
            case ContinueGeneration(version=version):
                self._continue(version)
            case Sleep(tags=tags):
                self._sleep(_own_tags(tags))
            case WakeUp(tags=tags):
                self._wake(_own_tags(tags), self._load)
            case _:
                raise unexpected(request)
        return Ok()

    def step(self) -> None:
        """Gives each running sample one token, and answers the requests that this completes."""
        if not self.has_work:
            return
        try:
            self._decoder.step(self._version)
        except Exception as error:
            _log.exception("a decoding step failed")
            failure = Error("failed", f"{type(error).__name__}: {error}")
            self._answer_all(lambda _: failure)
        for request_id, generation in list(self._generations.items()):
            if generation.finished:
                self._reply(request_id, self._generations.pop(request_id).answer())

    def _load_model(self, load: LoadModel) -> None:
        if self._load is not None:
            raise RequestError("refused", "a model is loaded already")
        if load.max_batch < 1:
            raise RequestError("bad_input", f"max_batch is {load.max_batch}, not above 0")
        self._device = torch.device(load.device)
        if self._device.type == "cuda":
            torch.cuda.set_device(self._device)
        self._model = build_skeleton(load.model_folder, getattr(torch, load.dtype))
        self._checks = InputChecks(self._model)
        self._decoder = Decoder(self._model, load.max_batch)
        self._arena = self._open_arena(load.memory_socket, load.device)
        self._bound = False
        self._load = load

    def _generate(self, request_id: int, request: Generate) -> Message | None:
        self._checks.check_generate(request)
        generation = Generation(request)
        if generation.finished:
            return generation.answer()
        self._generations[request_id] = generation
        self._decoder.add(generation.rollouts)
        return None

    def _pause(self, abort: bool) -> None:
        self._paused = True
        if abort:
            self._answer_all(Generation.answer)
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)

    def _continue(self, version: int) -> None:
        self._require_awake()
        # Whatever the worker has asked for, new weights never read a cache that old ones wrote.
        if version != self._version:
            self._decoder.flush()
        self._version = version
        self._paused = False

    def _sleep(self, tags: set[Tag]) -> None:
        if not self._paused:
            raise RequestError("refused", "generation must be paused before the engine sleeps")
        falling_asleep = tags - self._asleep
        self._asleep |= tags
        if "weights" in falling_asleep:
            self._arena.unmap()
        if "kv_cache" in falling_asleep:
            self._decoder.flush()
            self._return_free_memory(self._device)

    def _wake(self, tags: set[Tag], load: LoadModel) -> None:
        if "weights" in tags & self._asleep:
            arena = self._arena.map()
            if not self._bound:
                bind_arena(self._model, load.manifest, load.offsets, load.moe_layout, arena)
                self._bound = True
        self._asleep -= tags

    def _require_awake(self) -> None:
        if self._asleep:
            raise RequestError("refused", f"still asleep: {', '.join(sorted(self._asleep))}")

    def _answer_all(self, answer: Callable[[Generation], Message]) -> None:
        self._decoder.clear()
        generations, self._generations = self._generations, {}
        for request_id, generation in generations.items():
            self._reply(request_id, answer(generation))


def _own_tags(tags: list[Tag]) -> set[Tag]:
    if foreign := set(tags) - _TAGS:
        raise RequestError("refused", f"an engine has no {', '.join(sorted(foreign))}")
    return set(tags)
