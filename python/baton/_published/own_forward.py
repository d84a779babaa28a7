"""Whether a trainer's model computes what the tensors that it publishes say."""

import logging
from collections.abc import Mapping

import torch
from msgspec.structs import replace
from torch import Tensor
from transformers import PreTrainedModel

from baton import _native
from baton._messages import Floats, Logprobs, Manifest
from baton._model.logprobs import candidate_logprobs
from baton._published.probe import ServedModel
from baton._quantization.served import model_dtype

_log = logging.getLogger(__name__)


class OwnForward:
    """A hook, an adapter or a changed setting makes a policy that no engine serves, whatever it is sent."""

    def __init__(self, folder: str, manifest: Manifest, request: Logprobs, tolerance: float | None) -> None:
        self._folder, self._manifest, self._request, self._tolerance = folder, manifest, request, tolerance
        self._unrounded: ServedModel | None = None
        self._dtype = model_dtype(manifest)
        self._quantizes = any(spec.scheme is not None for spec in manifest.parameters)

    def is_as_served(self, model: PreTrainedModel) -> bool:
        """Whether an engine holds the model's weights with no rounding."""
        return not self._quantizes and model.dtype == self._dtype

    def probe(self, model: PreTrainedModel, tensors: Mapping[str, Tensor], served: Floats) -> Floats:
        """`served` if only rounding sets it apart from the model's own values, and otherwise those."""
        own = candidate_logprobs(model, self._request)
        if self._agree(own, served):
            return served
        if self._unrounded is None:
            self._unrounded = ServedModel(self._folder, _unrounded(self._manifest, model.dtype), model.device)
        if self._agree(own, self._unrounded.logprobs(tensors, self._request)):
            return served
        _log.warning(
            "the attached model does not compute what its state_dict and config.json say. "
            "Does it have a hook, an adapter or a changed setting?"
        )
        return own

    def _agree(self, own: Floats, other: Floats | None) -> bool:
        dtype, candidates = _name(self._dtype), len(self._request.candidates)
        return other is not None and _native.probe_passes(own, other, candidates, dtype, self._tolerance)


def _unrounded(manifest: Manifest, dtype: torch.dtype) -> Manifest:
    usual = _name(model_dtype(manifest))
    return Manifest(
        [
            replace(spec, scheme=None, dtype=_name(dtype) if spec.dtype == usual else spec.dtype)
            for spec in manifest.parameters
        ]
    )


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
