"""The client through which a training loop takes batches and publishes weights."""

import os
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from types import TracebackType
from typing import Any, Self, SupportsFloat, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from transformers import PreTrainedModel

from baton import _messages as wire
from baton._batch import Batch
from baton._channel import Channel, Request, unexpected
from baton._model.assemble import assemble_model
from baton._model.logprobs import candidate_logprobs
from baton._offload import Offloader
from baton._publisher import Publisher
from baton._saving import save_model


class JobError(RuntimeError):
    """The job refused a call or has failed. After a failed update, it names the worker and the phase."""


class Trainer:
    """One trainer rank. Entering it returns once this rank holds its device.

    With several ranks, torch.distributed is initialised by then.
    """

    rank: int
    ranks: int
    device: torch.device
    config: dict[str, Any]
    """The resolved job, with durations in seconds and sizes in bytes."""
    model_path: str
    """A local folder, also when the job names a hub model."""

    def __enter__(self) -> Self:
        if "BATON_COORDINATOR" not in os.environ:
            raise JobError("this script must be started by `baton run`, as the job's trainer.command")
        self.rank = int(os.environ["BATON_RANK"])
        self._coordinator = Channel(os.environ["BATON_COORDINATOR"], self._serve_coordinator)
        self._welcome = _expect(wire.Welcome, self._coordinator.call(wire.Hello("trainer", self.rank)))
        self.ranks = self._welcome.ranks
        self.device = torch.device(self._welcome.device)
        self.config = self._welcome.job
        self.model_path = self._welcome.model_folder
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        self._version = self._welcome.version
        self._finished = False
        self._model: nn.Module | None = None
        self._final_tensors: Mapping[str, Tensor] | None = None
        self._offloader = Offloader(self.device, self.config["run_dir"])
        # The worker copies at the same time, on the other half of the cores.
        self._publisher = Publisher(self.device, max(1, torch.get_num_threads() // 2))
        self._worker = Channel(os.environ["BATON_WORKER"], self._publisher.serve)
        _expect(wire.Ok, self._worker.call(wire.Hello("trainer", self.rank)))
        if self.ranks > 1:
            dist.init_process_group(
                "nccl" if self.device.type == "cuda" else "gloo",
                init_method=f"file://{self._welcome.rendezvous}",
                rank=self.rank,
                world_size=self.ranks,
                timeout=timedelta(seconds=self.config["trainer"]["timeout"]),
            )
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            if kind is None:
                for batch in self:
                    raise JobError(f"the training loop ended before step {batch.step}. Lower schedule.steps")
                _expect(wire.Ok, self._coordinator.call(wire.Leave()))
                if dist.is_initialized():
                    dist.destroy_process_group()
        finally:
            self._worker.close()
            self._coordinator.close()

    def attach(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer | None = None,
        reference: nn.Module | None = None,
    ) -> None:
        """Lets Baton publish the model, and move all three off the device while the engine has it.

        From `publish` to the next batch their tensors may be on the host. They come back in new memory, so
        keep no views of them.
        """
        self._model = model
        self._offloader.modules = [model] if reference is None else [model, reference]
        self._offloader.optimizer = optimizer

    def publish(
        self,
        tensors: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] | None = None,
        *,
        metrics: Mapping[str, SupportsFloat] | None = None,
    ) -> None:
        """Installs the next version in every engine, and returns when their gates are open.

        Every rank calls it once before the first batch and once after each. `tensors` defaults to the
        attached model's. `metrics` go to the step's row in metrics.jsonl.
        """
        row: dict[str, float | None] = {name: float(value) for name, value in (metrics or {}).items()}
        if row and self._version == 0:
            raise ValueError("version 0 has no step, so it takes no metrics")
        self._hold(None if tensors is None else dict(tensors))
        # Whatever still refers to an attached tensor's memory would keep it on the device.
        del tensors
        try:
            _expect(
                wire.Ok, self._coordinator.call(wire.Publish(self._version, row), also_serve=[self._worker])
            )
        finally:
            self._publisher.release()
        self._version += 1

    def __iter__(self) -> Iterator[Batch]:
        """Each batch comes when this rank holds its device. After the last, the model is saved."""
        while not self._finished:
            reply = self._coordinator.call(wire.NextBatch())
            if isinstance(reply, wire.Finished):
                self._finished = True
                if self.rank == 0:
                    self._save(reply.output_folder)
            else:
                yield Batch._from_message(_expect(wire.Batch, reply), self.device)

    def _hold(self, tensors: Mapping[str, Tensor] | None) -> None:
        for name, tensor in (tensors or {}).items():
            if self._offloader.is_stale(tensor):
                raise ValueError(
                    f"{name} is an old view of an attached tensor, which offloading has moved since. "
                    "Take the tensors anew for each publish, or call publish() without any"
                )
        if self._version == self.config["schedule"]["steps"]:
            self._final_tensors = tensors
        probe = None
        if self._welcome.probe is not None and (model := self._model_over(tensors)) is not None:
            probe = candidate_logprobs(model, self._welcome.probe)
        self._publisher.hold(self._version, self._attached_tensors() if tensors is None else tensors, probe)

    def _attached_tensors(self) -> Mapping[str, Tensor]:
        if self._model is None:
            raise ValueError("there is nothing to publish: call attach first, or pass named tensors")
        return self._model.state_dict()

    def _model_over(self, tensors: Mapping[str, Tensor] | None) -> PreTrainedModel | None:
        """None if the tensors do not make a whole model, which the worker's coverage check then reports."""
        if tensors is None and isinstance(self._model, PreTrainedModel):
            return self._model
        named = self._attached_tensors() if tensors is None else tensors
        return assemble_model(self.model_path, self._welcome.manifest, named)

    def _save(self, folder: str) -> None:
        model = self._model_over(self._final_tensors)
        if model is None:
            raise JobError("the last published tensors no longer make a whole model, so it cannot be saved")
        save_model(model, self.model_path, folder)

    def _serve_coordinator(self, request: Request) -> wire.Message:
        match request.body:
            case wire.Sleep(tags=tags):
                if "weights" in tags:
                    self._publisher.release()
                for tag in tags:
                    self._offloader.sleep(tag)
            case wire.WakeUp(tags=tags):
                for tag in tags:
                    self._offloader.wake(tag)
            case _:
                raise unexpected(request)
        return wire.Ok()


_Reply = TypeVar("_Reply", bound=wire.Message)


def _expect(kind: type[_Reply], reply: wire.Message) -> _Reply:
    if not isinstance(reply, kind):
        raise JobError(reply.message if isinstance(reply, wire.Error) else f"unexpected reply {reply}")
    return reply
