"""Runs in SGLang's environment, and reads what Baton would send on GPUs with SGLang's own code."""

import inspect
import json
import sys
from types import SimpleNamespace

import pydantic
import torch
from sglang.srt.layers.quantization.compressed_tensors.compressed_tensors import CompressedTensorsConfig
from sglang.srt.layers.quantization.compressed_tensors.utils import should_ignore_layer
from sglang.srt.managers import io_struct
from sglang.srt.server_args import prepare_server_args
from sglang.srt.utils import MultiprocessingSerializer
from sglang.srt.utils.patch_torch import monkey_patch_torch_reductions
from sglang.srt.weight_sync.tensor_bucket import FlattenedTensorBucket
from torch.multiprocessing import reductions

REQUESTS = {
    "/pause_generation": io_struct.PauseGenerationReqInput,
    "/release_memory_occupation": io_struct.ReleaseMemoryOccupationReqInput,
    "/resume_memory_occupation": io_struct.ResumeMemoryOccupationReqInput,
    "/begin_weight_update": io_struct.BeginWeightUpdateReqInput,
    "/update_weights_from_tensor": io_struct.UpdateWeightsFromTensorReqInput,
    "/end_weight_update": io_struct.EndWeightUpdateReqInput,
    "/update_weight_version": io_struct.UpdateWeightVersionReqInput,
}


def read_arguments(arguments, names):
    parsed = prepare_server_args(arguments)
    return {name: getattr(parsed, name) for name in names}


def read_request(route, body):
    """Gives the fields that SGLang would ignore."""
    pydantic.TypeAdapter(REQUESTS[route]).validate_python(body)
    return sorted(body.keys() - set(REQUESTS[route].__struct_fields__))


def read_bucket(payload, gpus):
    """All runs as it would, up to PyTorch's opening of the handle."""
    opened = {}

    def open_handle(*arguments):
        opened.update(signature.bind(*arguments).arguments)
        return torch.empty(opened["tensor_size"], dtype=opened["dtype"], device="meta")

    signature = inspect.signature(reductions.rebuild_cuda_tensor)
    monkey_patch_torch_reductions()
    reductions._rebuild_cuda_tensor_original = open_handle
    torch.cuda.device_count = lambda: len(gpus)
    torch.cuda.get_device_properties = lambda index: SimpleNamespace(uuid=gpus[index])
    tensors = FlattenedTensorBucket(**MultiprocessingSerializer.deserialize(payload)).reconstruct_tensors()
    return {
        "opened": {name: repr(value) for name, value in opened.items()},
        "tensors": {
            name: [str(tensor.dtype), list(tensor.shape), tensor.storage_offset() * tensor.itemsize]
            for name, tensor in tensors
        },
    }


def read_quantization(config, modules):
    """Gives the modules that stay as they are."""
    ignore = CompressedTensorsConfig.from_config(config).ignore
    return [module for module in modules if should_ignore_layer(module, ignore)]


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        what, *arguments = json.loads(line)
        print(json.dumps(globals()[f"read_{what}"](*arguments)), file=answers, flush=True)
