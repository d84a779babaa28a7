"""The version that a trainer rank serves to the workers: its tensors, its probe, and the way back to both."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from baton import _messages as wire
from baton._channel import RequestError
from baton._fsdp import reshard
from baton._model.logprobs import candidate_logprobs
from baton._offload import Offloader
from baton._published.assemble import first_lacking
from baton._published.gathering import Gathering
from baton._published.own_forward import OwnForward
from baton._published.parts import LocalPart
from baton._published.probe import ServedModel
from baton._published.recall import GoneError, Recall
from baton._publisher import Publisher


@dataclass(frozen=True)
class _Published:
    version: int
    tensors: Callable[[], Mapping[str, Tensor | LocalPart]]
    probe: wire.Floats | None


class Versions:
    def __init__(self, welcome: wire.Welcome, offloader: Offloader) -> None:
        self._welcome, self._offloader = welcome, offloader
        self._device = torch.device(welcome.device)
        # The worker copies at the same time, on the other half of the cores.
        self.publisher = Publisher(self._device, max(1, torch.get_num_threads() // 2))
        self._probes: tuple[ServedModel, OwnForward] | None = None
        self._last: _Published | None = None
        self._recall: Recall | None = None
        self.lacking: str | None = None
        """A parameter that the last version's tensors lack. The worker's coverage check can say more."""

    def hold(self, version: int, tensors: Mapping[str, Tensor], owner: nn.Module | None) -> None:
        """`owner` is the model whose state_dict the tensors are, if they were not given by name."""
        gathering = Gathering(tensors, self._device)
        with gathering.failing_together():
            if owner is None:
                self._refuse_stale(tensors)
            unmoved = self.publisher.hold(version, tensors, None)
        if not unmoved:
            self._recall, self.lacking = None, first_lacking(self._welcome.manifest, tensors)
        if self._welcome.probe is not None:
            whole_owner = None if gathering.sharded else owner
            self.publisher.probe = self._probe(self._welcome.probe, tensors, whole_owner)
        if owner is None:
            again = self._recall = self._recall or Recall(tensors, self._offloader.held("weights"))
        self._last = _Published(version, again if owner is None else owner.state_dict, self.publisher.probe)

    def on_attach(self) -> None:
        """Offloading moves other tensors from now on, so the way back to them must be found anew."""
        self._recall = None

    def hold_again(self, version: int) -> None:
        """Makes no collective, since other ranks may not be asked."""
        if self._last is None or self._last.version != version:
            raise RequestError("refused", f"version {version} is not the last that this trainer published")
        if self.publisher.holds(version):
            return
        if self._offloader.is_asleep("weights"):
            raise RequestError("refused", "the trainer's weights are asleep")
        reshard(self._offloader.modules)
        try:
            if not self.publisher.hold(version, self._last.tensors(), self._last.probe):
                self._recall = None
        except GoneError as error:
            raise RequestError("refused", f"cannot publish version {version} again: {error}") from error

    def fingerprints(self) -> list[wire.Fingerprint] | None:
        """An engine of several ranks mixes the replicas' pieces, so its digest cannot compare them."""
        job = self._welcome.job
        mixed = self._welcome.ranks > 1 and job["engine"]["parallel"]["ranks"] > 1
        return self.publisher.fingerprints() if mixed and job["update"]["digest"] else None

    def _probe(
        self, request: wire.Logprobs, tensors: Mapping[str, Tensor], owner: nn.Module | None
    ) -> wire.Floats | None:
        if self._probes is None:
            welcome = self._welcome
            folder, manifest = welcome.served_folder or welcome.model_folder, welcome.manifest
            own = OwnForward(folder, manifest, request, welcome.job["update"]["probe_tolerance"])
            self._probes = ServedModel(folder, manifest, self._device), own
        served, own = self._probes
        # The first time, both run, so that the user is told why they differ.
        if self._last is not None and isinstance(owner, PreTrainedModel) and own.is_as_served(owner):
            return candidate_logprobs(owner, request)
        values = served.logprobs(tensors, request)
        if values is None or not isinstance(owner, PreTrainedModel):
            return values
        return own.probe(owner, tensors, values)

    def _refuse_stale(self, tensors: Mapping[str, Tensor]) -> None:
        if name := self._offloader.first_stale(tensors):
            raise ValueError(
                f"{name} is an old view of an attached tensor, which offloading has moved since. "
                "Take the tensors anew for each publish, or call publish() without any"
            )
