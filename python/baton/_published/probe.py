"""The trainer's side of the probe, computed on the weights as an engine will serve them."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from baton._messages import Floats, Logprobs, Manifest
from baton._model.logprobs import candidate_logprobs
from baton._model.skeleton import bind_weights, build_skeleton
from baton._published.gathering import Gathering
from baton._quantization.served import model_dtype, round_to_scheme_, served_dtype


class ServedModel:
    """Holds the weights of one module at a time, and none between calls."""

    def __init__(self, folder: str, manifest: Manifest, device: torch.device) -> None:
        self._manifest = manifest
        self._device = torch.device(device)
        self._skeleton = build_skeleton(folder, model_dtype(manifest))
        self._weights: _ModuleWeights | None = None
        # They take no memory, and tell the model its device and dtypes.
        stand_ins = [
            torch.zeros((), dtype=served_dtype(spec), device=device).expand(spec.shape)
            for spec in manifest.parameters
        ]
        bind_weights(self._skeleton, manifest, stand_ins)
        state = self._skeleton.state_dict(keep_vars=True)
        self._index_of = {id(state[spec.name]): index for index, spec in enumerate(manifest.parameters)}
        for module in self._skeleton.modules():
            for table in "_parameters", "_buffers":
                vars(module)[table] = _OnDemand(module, vars(module)[table], self._resolve)

    def logprobs(self, tensors: Mapping[str, Tensor], request: Logprobs) -> Floats | None:
        """None if the tensors do not make a whole model. If they are sharded, every rank must call."""
        gathering = Gathering(tensors, self._device)
        if (sources := gathering.sources(self._manifest)) is None:
            return None

        def as_served(index: int) -> Tensor:
            spec = self._manifest.parameters[index]
            weight = gathering.whole(spec, sources[index], served_dtype(spec))
            if spec.scheme is not None:
                with gathering.failing_together():
                    round_to_scheme_(spec, spec.scheme, weight)
            return weight

        self._weights = _ModuleWeights(as_served)
        try:
            with torch.autocast(self._device.type, enabled=False):
                return candidate_logprobs(self._skeleton, request)
        finally:
            self._weights = None

    def _resolve(self, module: nn.Module, value: Any) -> Any:
        if self._weights is None or id(value) not in self._index_of:
            return value
        return self._weights.get(module, self._index_of[id(value)])


class _OnDemand(dict[str, Any]):
    """A module's table of tensors. Forward hooks would miss the models that read a child's weight."""

    def __init__(
        self, module: nn.Module, table: Mapping[str, Any], resolve: Callable[[nn.Module, Any], Any]
    ) -> None:
        super().__init__(table)
        self._module = module
        self._resolve = resolve

    def __getitem__(self, name: str) -> Any:
        return self._resolve(self._module, super().__getitem__(name))


class _ModuleWeights:
    """Those of the module that asked last."""

    def __init__(self, build: Callable[[int], Tensor]) -> None:
        self._build = build
        self._module: nn.Module | None = None
        self._built: dict[int, Tensor] = {}

    def get(self, module: nn.Module, index: int) -> Tensor:
        if module is not self._module:
            self._module, self._built = module, {}
        if index not in self._built:
            self._built[index] = self._build(index)
        return self._built[index]
