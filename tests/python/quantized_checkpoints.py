"""Quantized copies of tiny checkpoints, made without Baton's code."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file


def int_config(targets=("Linear",), ignore=("lm_head",), **weights):
    group = {"targets": list(targets), "weights": {"num_bits": 4, "group_size": 32} | weights}
    return {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "quantization_status": "compressed",
        "config_groups": {"group_0": group},
        "ignore": list(ignore),
    }


def fp8_config(block=(128, 128), **fields):
    return {"quant_method": "fp8", "weight_block_size": block and list(block)} | fields


def edit_config(folder, **changes):
    path = Path(folder) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def read_tensors(folder):
    return {name: tensor.clone() for name, tensor in load_file(Path(folder) / "model.safetensors").items()}


def write_tensors(folder, tensors, shards=1):
    """Shards take turns, so a weight and its scale lie in different files."""
    folder = Path(folder)
    for file in folder.glob("model*.safetensors*"):
        file.unlink()
    files = {name: f"model-{i % shards}.safetensors" for i, name in enumerate(sorted(tensors))}
    if shards == 1:
        files = dict.fromkeys(tensors, "model.safetensors")
    else:
        (folder / "model.safetensors.index.json").write_text(
            json.dumps({"weight_map": files, "metadata": {}})
        )
    for file in set(files.values()):
        save_file({name: tensors[name].contiguous() for name in files if files[name] == file}, folder / file)


def compress_int(weight, fields):
    """The arrays that compressed-tensors stores, and what it decompresses from them."""
    # A GPU bundle does not carry this package.
    compressor = pytest.importorskip("compressed_tensors.compressors").PackedQuantizationCompressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
    from compressed_tensors.quantization.utils import calculate_qparams

    args = QuantizationArgs(**fields)
    groups = weight.unflatten(1, (-1, args.group_size if args.strategy == "group" else weight.shape[1]))
    scale, zero_point = calculate_qparams(groups.amin(2), groups.amax(2), args)
    scheme = QuantizationScheme(targets=["Linear"], weights=args)
    arrays = compressor.compress(
        {"weight": weight, "weight_scale": scale, "weight_zero_point": zero_point}, scheme
    )
    return arrays, compressor.decompress(arrays, scheme)["weight"]


def compress_fp8(weight, config):
    """Block by block, with PyTorch's own cast."""
    block = config["weight_block_size"]
    height, width = block or weight.shape
    codes, values = torch.empty_like(weight, dtype=torch.float8_e4m3fn), torch.empty(weight.shape)
    scales = torch.empty(-(-weight.shape[0] // height), -(-weight.shape[1] // width))
    for row, column in torch.ones_like(scales).nonzero().tolist():
        box = slice(row * height, (row + 1) * height), slice(column * width, (column + 1) * width)
        scale = weight[box].float().abs().max() / 448
        scales[row, column] = scale = scale.log2().ceil().exp2() if config.get("scale_fmt") else scale
        codes[box] = (weight[box].float() / scale).to(codes.dtype)
        values[box] = codes[box].float() * scale
    return {"weight": codes} | (
        {"weight_scale_inv": scales} if block else {"weight_scale": scales[0]}
    ), values


def quantize_folder(folder, config, wanted=lambda name: "layers" in name and ".gate." not in name):
    """Quantizes the wanted matrices in place, and returns the plain tensors that they stand for."""
    plain, stored = read_tensors(folder), {}
    for name, tensor in plain.items():
        arrays = {name.rpartition(".")[2]: tensor}
        if tensor.dim() == 2 and wanted(name):
            if config["quant_method"] == "fp8":
                arrays, plain[name] = compress_fp8(tensor, config)
            else:
                arrays, values = compress_int(
                    tensor.bfloat16(), config["config_groups"]["group_0"]["weights"]
                )
                plain[name] = values.float()
        stored |= {f"{name.rpartition('.')[0]}.{key}": array for key, array in arrays.items()}
    write_tensors(folder, stored)
    edit_config(folder, quantization_config=config)
    return plain
