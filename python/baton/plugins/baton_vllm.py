"""Lets vLLM load its weights from a Baton worker's buffer.

It runs in vLLM's own environment, and so imports nothing of Baton's. Its names are for the worker alone.
"""

import mmap
import os
import socket
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import rebuild_cuda_tensor
from vllm.distributed.weight_transfer.base import WeightTransferEngine
from vllm.distributed.weight_transfer.factory import WeightTransferEngineFactory
from vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method import UnquantizedFusedMoEMethod
from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding
from vllm.model_executor.model_loader import reload

# Later releases choose between two ways of reloading, behind these names.
_CHOOSES_A_RELOAD = hasattr(reload, "start_reload")
_NAMES_SHOWN = 5
# vLLM has other parameters that no checkpoint needs, such as the scales of its KV cache.
_ALWAYS_LOADED = ("weight", "weight_packed", "bias")


@dataclass
class _Buffer:
    names: list[str]
    size: int
    memory_socket: str | None = None
    cuda_handle: str | None = None
    gpu_uuid: str | None = None


@dataclass
class _Window:
    tensors: list[dict[str, Any]]


class _Transfer(WeightTransferEngine):  # type: ignore[misc]
    init_info_cls = _Buffer
    update_info_cls = _Window
    supports_draft_weight_update = False

    is_open = False

    def init_transfer_engine(self, init_info: _Buffer) -> None:
        self._expected = init_info.names
        self._buffer = _map_host(init_info) if init_info.memory_socket else _map_gpu(init_info)
        self._received: Counter[str] = Counter()
        self._unfilled: set[str] = set()

    def start_weight_update(self) -> None:
        self._received.clear()
        self._unfilled = {name for name, _ in self.model.named_parameters() if name.endswith(_ALWAYS_LOADED)}
        self.is_open = True
        (reload.start_reload if _CHOOSES_A_RELOAD else reload.initialize_layerwise_reload)(self.model)

    def receive_weights(self, update_info: _Window) -> None:
        filled = self.model.load_weights(self._take(**tensor) for tensor in update_info.tensors)
        self._unfilled = set() if filled is None else self._unfilled - set(filled)

    def finish_weight_update(self) -> None:
        if _CHOOSES_A_RELOAD:
            reload.finish_reload(self.model, self.model_config, self.device)
        else:
            reload.finalize_layerwise_reload(self.model, self.model_config)
            if self.device.type == "cpu":
                _repack_cpu_experts(self.model)
        _repack_tied_layers(self.model)
        self.is_open = False

    def shutdown(self) -> None:
        self._buffer = torch.empty(0)

    def complaints(self) -> list[str]:
        if self.is_open:
            return ["the update was not finished"]
        findings = {
            "tensors that did not arrive": (name for name in self._expected if name not in self._received),
            "tensors that arrived twice": (name for name, count in self._received.items() if count > 1),
            "parameters that no tensor filled": sorted(self._unfilled),
        }
        return [f"{label}: {shown}" for label, names in findings.items() if (shown := _some(names))]

    def _take(self, name: str, dtype: str, shape: list[int], offset: int) -> tuple[str, Tensor]:
        self._received[name] += 1
        element: torch.dtype = getattr(torch, dtype)
        view = self._buffer.narrow(0, offset, prod(shape) * element.itemsize).view(element).view(shape)
        # vLLM keeps a tensor until its layer is whole, and the worker writes the next window meanwhile.
        return name, view.to(self.device, copy=True)


class Extension:
    """Mixed into vLLM's worker. Each method answers with a list of complaints."""

    weight_transfer_engine: Any
    model_config: Any
    finish_weight_update: Any
    _end_weight_update: Any
    _weight_update_active: bool

    def baton_check_settings(self, dtype: str, sleeps: bool) -> list[str]:
        settings = {
            '--weight-transfer-config \'{"backend": "baton"}\'': isinstance(
                self.weight_transfer_engine, _Transfer
            ),
            f"--dtype {dtype}": self.model_config.dtype == getattr(torch, dtype),
            "--logprobs-mode processed_logprobs": self.model_config.logprobs_mode == "processed_logprobs",
            "--generation-config vllm": self.model_config.generation_config == "vllm",
            "--enable-sleep-mode": self.model_config.enable_sleep_mode or not sleeps,
        }
        return [f"it was not started with {flag}" for flag, is_set in settings.items() if not is_set]

    def baton_close_update(self) -> list[str]:
        """After a failed load, vLLM takes a new start but keeps the old one's half-filled layers."""
        transfer = self.weight_transfer_engine
        if transfer.is_open and _CHOOSES_A_RELOAD and reload.direct.reloads_directly(transfer.model):
            # That way of reloading refuses to finish in part, and a whole new update mends it.
            self._end_weight_update(refresh=False)
            transfer.is_open = False
        elif transfer.is_open:
            self._weight_update_active = True
            self.finish_weight_update()
        return []

    def baton_audit(self) -> list[str]:
        complaints: list[str] = self.weight_transfer_engine.complaints()
        return complaints


def _repack_tied_layers(model: nn.Module) -> None:
    """vLLM repacks only the layer that it loaded, so on a CPU a tied head would keep its old weights."""
    seen = set()
    for layer in model.modules():
        if isinstance(layer, VocabParallelEmbedding) and hasattr(layer, "weight"):
            if id(layer.weight) in seen:
                layer.quant_method.process_weights_after_loading(layer)
            seen.add(id(layer.weight))


def _repack_cpu_experts(model: nn.Module) -> None:
    """vLLM packs unquantized experts for its CPU kernel only at its start, and would misread the new ones."""
    for layer in model.modules():
        method: Any = getattr(layer, "quant_method", None)
        if isinstance(method, UnquantizedFusedMoEMethod) and hasattr(layer, "w13_weight"):
            method.moe_kernel.fused_experts.process_weights_after_loading(layer)


def _some(names: Iterable[str]) -> str:
    every = list(names)
    hidden = len(every) - _NAMES_SHOWN
    return ", ".join(every[:_NAMES_SHOWN]) + (f" and {hidden} more" if hidden > 0 else "")


def _map_host(buffer: _Buffer) -> Tensor:
    with socket.socket(socket.AF_UNIX) as worker:
        worker.connect(str(buffer.memory_socket))
        worker.sendall(b"window\n")
        _, (descriptor,), _, _ = socket.recv_fds(worker, 8, 1)
    try:
        return torch.frombuffer(mmap.mmap(descriptor, buffer.size), dtype=torch.uint8)
    finally:
        os.close(descriptor)


def _map_gpu(buffer: _Buffer) -> Tensor:
    uuids = [str(torch.cuda.get_device_properties(index).uuid) for index in range(torch.cuda.device_count())]
    if buffer.gpu_uuid not in uuids:
        raise RuntimeError(f"vLLM does not see the worker's GPU, {buffer.gpu_uuid}")
    tensor: Tensor = rebuild_cuda_tensor(
        tensor_cls=Tensor,
        tensor_size=(buffer.size,),
        tensor_stride=(1,),
        tensor_offset=0,
        storage_cls=torch.UntypedStorage,
        dtype=torch.uint8,
        storage_device=uuids.index(buffer.gpu_uuid),
        storage_handle=bytes.fromhex(str(buffer.cuda_handle)),
        storage_size_bytes=buffer.size,
        storage_offset_bytes=0,
        requires_grad=False,
        # The worker keeps the memory for as long as it lives, and has written a window before it calls.
        ref_counter_handle=b"/baton-no-counter",
        ref_counter_offset=0,
        event_handle=b"",
        event_sync_required=False,
    )
    return tensor


WeightTransferEngineFactory.register_engine("baton", _Transfer)
