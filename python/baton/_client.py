"""The client through which a trainer drives `baton serve`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Literal, Self, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from baton import _messages as wire
from baton._channel import Channel, Request, unexpected
from baton._fsdp import reshard
from baton._keys import content_key
from baton._membership import JobError, first_to_differ, join_ranks, last_words
from baton._offload import Offloader
from baton._versions import Versions

_Reply = TypeVar("_Reply", bound=wire.Message)
_Weights = nn.Module | Mapping[str, Tensor]
_Tag = Literal["weights", "kv_cache"]

_BOTH_TAGS: tuple[_Tag, ...] = ("weights", "kv_cache")
_QUIET_SECONDS = 2
_SILENCE_SECONDS = 30


@dataclass(frozen=True)
class Completion:
    """`logprobs` and `versions` have an entry for each of `tokens`. A stop token is among them."""

    prompt: list[int]
    tokens: list[int]
    logprobs: list[float]
    """log_softmax(logits / temperature) over the whole vocabulary, before top-p."""
    versions: list[int]
    finish: str
    """`stop`, `length` or `aborted`."""
    seed: int


class Client:
    """One rank of a trainer that drives `baton serve`. Entering it returns once the engines have started.

    With several ranks, torch.distributed is initialised by then, and all ranks make the same calls in the
    same order, except for `generate` and `status`. A call that is refused or fails raises JobError.
    """

    rank: int
    ranks: int
    device: torch.device
    config: dict[str, Any]
    """The resolved job, with durations in seconds and sizes in bytes."""
    model_path: str
    """A local folder, also when the job names a hub model."""

    def __init__(self, endpoint: str | None = None, *, rank: int | None = None) -> None:
        """A script that is the job's trainer.command needs neither argument."""
        self._endpoint = endpoint or os.environ.get("BATON_COORDINATOR", "")
        if not self._endpoint:
            raise JobError("give the endpoint that `baton serve` printed, or be the job's trainer.command")
        self.rank = int(os.environ.get("BATON_RANK", 0)) if rank is None else rank

    def __enter__(self) -> Self:
        with ExitStack() as opened:
            self._service = Channel(self._endpoint.strip(), _serve_nothing)
            opened.callback(self._service.close)
            self._others: list[Channel] = []
            self._join(self._call(wire.Welcome, wire.Hello("trainer", self.rank)), opened)
            self._opened = opened.pop_all()
        return self

    def _join(self, welcome: wire.Welcome, opened: ExitStack) -> None:
        if welcome.worker is None:
            raise JobError("baton.Client is for `baton serve`. Under `baton run`, use baton.Trainer")
        self._welcome = welcome
        self.ranks = welcome.ranks
        self.device = torch.device(welcome.device)
        self.config = welcome.job
        self.model_path = welcome.model_folder
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        self._next_version = welcome.version
        self._samples_asked = 0
        self._versions = Versions(welcome, Offloader(self.device, self.config["run_dir"]))
        worker = Channel(welcome.worker, self._versions.publisher.serve)
        opened.callback(worker.close)
        hello = worker.wait(worker.send(wire.Hello("trainer", self.rank)), seconds=_SILENCE_SECONDS)
        _expect(wire.Ok, hello or _silence_of("this rank's worker"))
        self._others = [worker]
        self._owns_group = self.ranks > 1 and not dist.is_initialized()
        if self._owns_group:
            join_ranks(welcome, self.rank)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        with self._opened:
            if error is not None and not (isinstance(error, SystemExit) and not error.code):
                self._service.notify(wire.GivingUp(last_words(error)))
                return
            self._call(wire.Ok, wire.Leave())
            if self._owns_group and dist.is_initialized():
                dist.destroy_process_group()

    def generate(self, prompts: Iterable[Sequence[int] | Completion], **sampling: Any) -> list[Completion]:
        """One completion for each prompt, in order. It takes the arguments of `begin_generate`."""
        return self.begin_generate(prompts, **sampling)()

    def begin_generate(
        self,
        prompts: Iterable[Sequence[int] | Completion],
        *,
        max_new_tokens: int | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
        stop_tokens: Iterable[int] | None = None,
        seeds: Iterable[int] | None = None,
    ) -> Callable[[], list[Completion]]:
        """Returns at once, with a function that waits for the completions.

        A prompt is token ids, or a Completion to go on from. The defaults are the job's `rollout`, the
        model's stop tokens, and seeds that follow from the job's.
        """
        rollout = self.config["rollout"]
        sampling = wire.Sampling(
            rollout["max_new_tokens"] if max_new_tokens is None else max_new_tokens,
            rollout["temperature"] if temperature is None else temperature,
            rollout["top_p"] if top_p is None else top_p,
            list((self._welcome.stop_tokens or []) if stop_tokens is None else stop_tokens),
        )
        samples = [self._sample(row, prompt) for row, prompt in enumerate(prompts)]
        if seeds is not None:
            for sample, seed in zip(samples, seeds, strict=True):
                sample.seed = int(seed)
        request = self._service.send(wire.Generate(samples, sampling))
        replies: list[wire.Message] = []

        def completions() -> list[Completion]:
            if not replies:
                replies.append(self._wait(request))
            return [_completion(sample) for sample in _expect(wire.Samples, replies[0]).samples]

        return completions

    def pause_generation(self, *, abort: bool = False) -> None:
        """Shuts the gate. Samples in flight wait for it to open, or with `abort` come back as they are."""
        self._call(wire.Ok, wire.PauseGeneration(self._next_version, abort))

    def update_weights(self, weights: _Weights) -> int:
        """Installs a model's or named tensors as the next version, behind the shut gate, and returns that."""
        version = self._next_version
        try:
            if isinstance(weights, nn.Module):
                reshard([weights])
                self._versions.hold(version, weights.state_dict(), weights)
            else:
                self._versions.hold(version, dict(weights), None)
            if (fingerprints := self._versions.fingerprints()) is not None and (
                ranks := first_to_differ(fingerprints, self.device)
            ):
                raise JobError(f"trainer {ranks[0]} and trainer {ranks[1]} hold different weights", "refused")
            self._call(wire.Updated, wire.UpdateWeights(version))
        except KeyboardInterrupt:
            # The service may yet install it, and a version's number cannot be used for other weights.
            self._next_version += 1
            raise
        finally:
            self._versions.publisher.release()
        self._next_version += 1
        return version

    def continue_generation(self) -> None:
        """Runs the probe, and opens the gate on the version that was installed last."""
        self._call(wire.Ok, wire.ContinueGeneration(self._next_version - 1))

    def publish(self, weights: _Weights) -> int:
        """`pause_generation`, `update_weights` and `continue_generation`. Returns the version."""
        self.pause_generation()
        version = self.update_weights(weights)
        self.continue_generation()
        return version

    def sleep(self, tags: Iterable[_Tag] = _BOTH_TAGS, *, keep_weights: bool = False) -> None:
        """Shuts the gate and frees the engines' memory. Weights that are not kept need an update."""
        self._call(wire.Ok, wire.Sleep(self._next_version, list(tags), keep_weights))

    def wake_up(self, tags: Iterable[_Tag] = _BOTH_TAGS) -> None:
        """Never opens the gate."""
        self._call(wire.Ok, wire.WakeUp(self._next_version, list(tags)))

    def status(self) -> wire.ServiceStatus:
        return self._call(wire.ServiceStatus, wire.Status())

    def _sample(self, row: int, start: Sequence[int] | Completion) -> wire.Sample:
        self._samples_asked += 1
        if not isinstance(start, Completion):
            seed = content_key([self.config["seed"], self._welcome.version, self.rank, self._samples_asked])
            start = Completion([int(token) for token in start], [], [], [], "unfinished", seed)
        return wire.Sample(
            id=self._samples_asked,
            row=row,
            seed=start.seed,
            prompt=np.array(start.prompt, np.int32),
            response=np.array(start.tokens, np.int32),
            logprobs=np.array(start.logprobs, np.float32),
            versions=np.array(start.versions, np.int32),
            finish="unfinished",
        )

    def _call(self, kind: type[_Reply], request: wire.Message) -> _Reply:
        return _expect(kind, self._wait(self._service.send(request)))

    def _wait(self, request: int) -> wire.Message:
        """The service holds each request's deadline, so all that is watched here is that it still answers."""
        while (reply := self._service.wait(request, self._others, _QUIET_SECONDS)) is None:
            status = self._service.wait(self._service.send(wire.Status()), self._others, _SILENCE_SECONDS)
            if not isinstance(status, wire.ServiceStatus):
                failure = _silence_of(f"baton serve at {self._endpoint}") if status is None else status
                return self._service.wait(request, seconds=0) or failure
        return reply


def _expect(kind: type[_Reply], reply: wire.Message) -> _Reply:
    if isinstance(reply, kind):
        return reply
    if isinstance(reply, wire.Error):
        raise JobError(reply.message, reply.code)
    raise JobError(f"unexpected reply {reply}")


def _silence_of(peer: str) -> wire.Error:
    return wire.Error("failed", f"waited {_SILENCE_SECONDS}s for {peer} to answer")


def _serve_nothing(request: Request) -> wire.Message:
    raise unexpected(request)


def _completion(sample: wire.Sample) -> Completion:
    arrays = sample.prompt, sample.response, sample.logprobs, sample.versions
    prompt, tokens, logprobs, versions = (array.tolist() for array in arrays)
    return Completion(prompt, tokens, logprobs, versions, sample.finish, sample.seed)
