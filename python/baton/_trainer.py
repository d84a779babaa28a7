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
from baton._fsdp import reshard
from baton._offload import Offloader
from baton._published.assemble import first_lacking
from baton._published.gathering import Gathering
from baton._published.own_forward import OwnForward
from baton._published.probe import ServedModel
from baton._publisher import Publisher
from baton._saving import FinalModel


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
        self._served_folder = self._welcome.served_folder or self.model_path
        self._probes: tuple[ServedModel, OwnForward] | None = None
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
        try:
            lacking = self._hold(None if tensors is None else dict(tensors))
            # Whatever still refers to an attached tensor's memory would keep it on the device.
            del tensors
            message = wire.Publish(self._version, row, self._fingerprints())
            _expect(wire.Ok, self._coordinator.call(message, also_serve=[self._worker]))
        finally:
            self._publisher.release()
        if lacking:
            # The engines did not need it from this rank, but the run could not be saved when it ends.
            raise JobError(f"trainer {self.rank} did not publish {lacking}; each rank must name every tensor")
        self._version += 1

    def __iter__(self) -> Iterator[Batch]:
        """Each batch comes when this rank holds its device. After the last, the model is saved."""
        while not self._finished:
            reply = self._coordinator.call(wire.NextBatch())
            if isinstance(reply, wire.Finished):
                self._finished = True
                self._save(reply.output_folder)
            else:
                yield Batch._from_message(_expect(wire.Batch, reply), self.device)

    def _hold(self, given: Mapping[str, Tensor] | None) -> str | None:
        """A parameter that the tensors lack, if any. The worker's coverage check can say more."""
        shards = reshard(self._offloader.modules)
        if given is not None:
            given = {name: shards.get(id(tensor), tensor) for name, tensor in given.items()}
        if self._version == self.config["schedule"]["steps"]:
            self._final_tensors = given
        tensors = self._attached_tensors() if given is None else given
        gathering = Gathering(tensors, self.device)
        with gathering.failing_together():
            self._refuse_stale(given or {})
            self._publisher.hold(self._version, tensors, None)
        if self._welcome.probe is not None:
            owner = self._model if given is None and not gathering.sharded else None
            self._publisher.probe = self._probe(self._welcome.probe, tensors, owner)
        return first_lacking(self._welcome.manifest, tensors)

    def _probe(
        self, request: wire.Logprobs, tensors: Mapping[str, Tensor], owner: nn.Module | None
    ) -> wire.Floats | None:
        if self._probes is None:
            folder, manifest = self._served_folder, self._welcome.manifest
            own = OwnForward(folder, manifest, request, self.config["update"]["probe_tolerance"])
            self._probes = ServedModel(folder, manifest, self.device), own
        served, own = self._probes
        values = served.logprobs(tensors, request)
        if values is None or not isinstance(owner, PreTrainedModel):
            return values
        return own.probe(owner, tensors, values)

    def _refuse_stale(self, tensors: Mapping[str, Tensor]) -> None:
        for name, tensor in tensors.items():
            if self._offloader.is_stale(tensor):
                raise ValueError(
                    f"{name} is an old view of an attached tensor, which offloading has moved since. "
                    "Take the tensors anew for each publish, or call publish() without any"
                )

    def _attached_tensors(self) -> Mapping[str, Tensor]:
        if self._model is None:
            raise ValueError("there is nothing to publish: call attach first, or pass named tensors")
        return self._model.state_dict()

    def _fingerprints(self) -> list[wire.Fingerprint] | None:
        """An engine of several ranks mixes the replicas' pieces, so its digest cannot compare them."""
        mixed = self.ranks > 1 and self.config["engine"]["parallel"]["ranks"] > 1
        return self._publisher.fingerprints() if mixed and self.config["update"]["digest"] else None

    def _save(self, folder: str) -> None:
        manifest, given = self._welcome.manifest, self._final_tensors
        owner = self._model if given is None and isinstance(self._model, PreTrainedModel) else None
        gathering = Gathering(self._attached_tensors() if given is None else given, self.device)
        if self.rank > 0 and not gathering.sharded:
            return
        if (sources := gathering.sources(manifest)) is None:
            raise JobError("the last published tensors no longer make a whole model, so it cannot be saved")
        model = FinalModel(self._served_folder, manifest, gathering, sources, owner, writes=self.rank == 0)
        model.save(folder)
        if any(spec.scheme is not None for spec in manifest.parameters):
            model.save_quantized(f"{folder}-quantized", self._welcome.quantization_config or {})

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
