"""The client through which a training loop takes batches and publishes weights."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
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
from baton._membership import JobError, join_ranks, last_words
from baton._offload import Offloader
from baton._published.gathering import Gathering
from baton._resume.attached import Attached, Stateful
from baton._resume.checkpoints import Checkpoints
from baton._resume.folder import CheckpointError
from baton._saving import FinalModel
from baton._versions import Versions

_Reply = TypeVar("_Reply", bound=wire.Message)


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
        self._job_failed = False
        with ExitStack() as opened:
            self._coordinator = Channel(os.environ["BATON_COORDINATOR"], self._serve_coordinator)
            opened.callback(self._coordinator.close)
            with self._telling_why():
                self._join(opened)
            self._channels = opened.pop_all()
        return self

    def _join(self, opened: ExitStack) -> None:
        welcome = self._expect(wire.Welcome, self._coordinator.call(wire.Hello("trainer", self.rank)))
        if welcome.worker is not None:
            raise JobError("baton.Trainer is for `baton run`. Under `baton serve`, use baton.Client")
        self._welcome = welcome
        self.ranks = welcome.ranks
        self.device = torch.device(welcome.device)
        self.config = welcome.job
        self.model_path = welcome.model_folder
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        self._version = welcome.version
        self._finished = False
        self._model: nn.Module | None = None
        self._final_tensors: Mapping[str, Tensor] | None = None
        self._offloader = Offloader(self.device, self.config["run_dir"])
        self._versions = Versions(welcome, self._offloader)
        self._checkpoints = Checkpoints(welcome, self.rank, self._offloader)
        self._worker = Channel(os.environ["BATON_WORKER"], self._versions.publisher.serve)
        opened.callback(self._worker.close)
        self._expect(wire.Ok, self._worker.call(wire.Hello("trainer", self.rank)))
        if self.ranks > 1:
            join_ranks(welcome, self.rank)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        with self._channels:
            if error is not None:
                self._give_up(error)
                return
            with self._telling_why():
                for batch in self:
                    raise JobError(f"the training loop ended before step {batch.step}. Lower schedule.steps")
                self._expect(wire.Ok, self._coordinator.call(wire.Leave()))
                if dist.is_initialized():
                    dist.destroy_process_group()

    def attach(
        self,
        model: nn.Module | None = None,
        optimizer: torch.optim.Optimizer | None = None,
        reference: nn.Module | None = None,
        *,
        state: Mapping[str, Stateful] | None = None,
    ) -> None:
        """Lets Baton publish the model, and move all three off the device while the engine has it.

        From `publish` to the next batch their tensors may be on the host. They come back in new memory, so
        keep no views of them.

        Checkpoints hold all three, and each object in `state`, which has `state_dict` and `load_state_dict`.
        A later call takes the place of an earlier one.
        """
        attached = Attached(model, optimizer, reference, dict(state or {}))
        self._model = model
        self._offloader.modules = [module for module in (model, reference) if module is not None]
        self._offloader.optimizer = optimizer
        self._checkpoints.attach(attached)
        self._versions.on_attach()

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
            self._hold(None if tensors is None else dict(tensors))
            # Whatever still refers to an attached tensor's memory would keep it on the device.
            del tensors
            message = wire.Publish(
                self._version,
                # The step that made a resumed version has its row already.
                {} if self._version == self._welcome.version else row,
                self._versions.fingerprints(),
                saves_checkpoints=self._checkpoints.enabled,
                republishes=True,
            )
            self._expect(wire.Ok, self._coordinator.call(message, also_serve=[self._worker]))
        finally:
            self._versions.publisher.release()
        if lacking := self._versions.lacking:
            # The engines did not need it from this rank, but the run could not be saved when it ends.
            raise JobError(f"trainer {self.rank} did not publish {lacking}; each rank must name every tensor")
        self._version += 1

    def __iter__(self) -> Iterator[Batch]:
        """Each batch comes when this rank holds its device. After the last, the model is saved."""
        while not self._finished:
            try:
                reply = self._coordinator.call(wire.NextBatch(), also_serve=[self._worker])
            finally:
                self._versions.publisher.release()
            if isinstance(reply, wire.Finished):
                self._finished = True
                self._checkpoints.finish_restoring()
                self._save(reply.output_folder)
            else:
                message = self._expect(wire.Batch, reply)
                self._checkpoints.finish_restoring()
                yield Batch._from_message(message, self.device)

    def _hold(self, given: Mapping[str, Tensor] | None) -> None:
        shards = reshard(self._offloader.modules)
        if given is not None and shards:
            given = {name: shards.get(id(tensor), tensor) for name, tensor in given.items()}
        self._checkpoints.before_publish(self._version, given or {})
        if self._version == self.config["schedule"]["steps"]:
            self._final_tensors = given
        tensors = self._attached_tensors() if given is None else given
        self._versions.hold(self._version, tensors, self._model if given is None else None)
        self._checkpoints.inspect(self._version, given or {})

    def _attached_tensors(self) -> Mapping[str, Tensor]:
        if self._model is None:
            raise ValueError("there is nothing to publish: call attach first, or pass named tensors")
        return self._model.state_dict()

    def _save(self, folder: str) -> None:
        manifest, given = self._welcome.manifest, self._final_tensors
        owner = self._model if given is None and isinstance(self._model, PreTrainedModel) else None
        gathering = Gathering(self._attached_tensors() if given is None else given, self.device)
        if self.rank > 0 and not gathering.sharded:
            return
        if (sources := gathering.sources(manifest)) is None:
            raise JobError("the last published tensors no longer make a whole model, so it cannot be saved")
        served_folder = self._welcome.served_folder or self.model_path
        model = FinalModel(served_folder, manifest, gathering, sources, owner, writes=self.rank == 0)
        model.save(folder)
        if any(spec.scheme is not None for spec in manifest.parameters):
            model.save_quantized(f"{folder}-quantized", self._welcome.quantization_config or {})

    def _serve_coordinator(self, request: Request) -> wire.Message:
        match request.body:
            case wire.Sleep(tags=tags):
                if "weights" in tags:
                    self._versions.publisher.release()
                for tag in tags:
                    self._offloader.sleep(tag)
            case wire.WakeUp(tags=tags):
                for tag in tags:
                    self._offloader.wake(tag)
                if not tags and self.device.type == "cuda":
                    # A roll call must fail on a broken context, or the engines would be blamed.
                    torch.cuda.synchronize(self.device)
            case wire.Republish(version=version):
                self._versions.hold_again(version)
            case wire.SaveCheckpoint() as save:
                return self._checkpoints.save(save)
            case _:
                raise unexpected(request)
        return wire.Ok()

    def _expect(self, kind: type[_Reply], reply: wire.Message) -> _Reply:
        if isinstance(reply, kind):
            return reply
        if not isinstance(reply, wire.Error):
            raise JobError(f"unexpected reply {reply}")
        self._job_failed |= reply.code == "failed"
        raise JobError(reply.message)

    @contextmanager
    def _telling_why(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._give_up(error)
            raise

    def _give_up(self, error: BaseException) -> None:
        """Otherwise the job could name only the exit status. Its own failure it knows already."""
        if self._job_failed:
            return
        bad_input = isinstance(error, CheckpointError)
        self._coordinator.notify(wire.GivingUp(last_words(error, with_type=not bad_input), bad_input))
