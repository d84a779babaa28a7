"""Cuts and quantizes a whole model into one rank's arena, with none of the worker's code."""

import re

import torch
from tiny_models import FAMILIES
from transformers import AutoConfig, AutoModelForCausalLM

from baton._messages import (
    Cut,
    HeldParameter,
    IntScheme,
    LoadModel,
    Manifest,
    Parallel,
    Shard,
    StoredArray,
)
from baton._model.manifest import build_manifest
from baton._model.skeleton import build_skeleton
from baton._quantization.quantize import dequantize, quantize
from baton.kernels import to_runtime

# 150 rounds up to 192, so that of eight ranks one holds 6 rows and one holds none.
VOCABULARY = 150
_PAYLOADS = ("weight", "weight_packed")
_CUTS = [
    (r"self_attn\.(q|q_b|kv_b|k|v)_proj\.(weight|bias)", "tp", "rows"),
    (r"self_attn\.o_proj\.weight", "o_proj_tp", "columns"),
    (r"mlp\.(gate|up)_proj\.(weight|bias)", "mlp_tp", "rows"),
    (r"mlp\.down_proj\.weight", "mlp_tp", "columns"),
    (r"shared_experts?\.(gate|up)_proj\.(weight|bias)", "tp", "rows"),
    (r"shared_experts?\.down_proj\.weight", "tp", "columns"),
    (r"embed_tokens\.weight", "embedding_tp", "rows"),
    (r"lm_head\.(weight|bias)", "lm_head_tp", "rows"),
]


def parallel(ranks=1, tp=1, ep=1, expert_placement="linear", **finer):
    sizes = dict.fromkeys(["mlp_tp", "o_proj_tp", "lm_head_tp", "embedding_tp"], tp) | finer
    return Parallel(ranks=ranks, tp=tp, ep=ep, expert_placement=expert_placement, **sizes)


class Weights:
    """A random model. `reference` is plain transformers, holding the weights as they are served."""

    def __init__(self, folder, family, dtype="float32", scheme=None, like=None, seed=0, **config):
        tokens = {"vocab_size": VOCABULARY, "bos_token_id": None, "eos_token_id": None, "pad_token_id": None}
        settings = tokens | FAMILIES[like or family] | {"initializer_range": 0.1} | config
        self.config = AutoConfig.for_model(family, **settings)
        self.config.save_pretrained(folder)
        self.folder, self.dtype, self.scheme = str(folder), dtype, scheme
        self.specs = build_manifest(build_skeleton(self.folder, getattr(torch, dtype))).parameters
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.reference = AutoModelForCausalLM.from_config(self.config, dtype=dtype).eval()
            state = self.reference.state_dict()
            for tensor in state.values():
                if tensor.dim() == 1 or not tensor.any():
                    tensor += 0.1 * torch.randn_like(tensor)
        self._arrays = {spec.name: self._store(spec, state[spec.name]) for spec in self.specs}

    def _store(self, spec, tensor):
        """Arrays that stack the parameter's matrices."""
        if not self._is_quantized(spec):
            return {"weight": tensor.to(getattr(torch, spec.dtype))}
        rows, columns = spec.tensors[0].shape
        each = [quantize(matrix, self.scheme) for matrix in tensor.view(-1, rows, columns)]
        arrays = {key: torch.stack([one[key] for one in each]) for key in each[0]}
        tensor.copy_(dequantize(arrays, self.scheme, rows, columns, tensor.dtype).view_as(tensor))
        return arrays

    def _is_quantized(self, spec):
        return self.scheme is not None and re.search(r"_proj(\.weight)?$|^lm_head\.weight", spec.name)

    def load(self, sizes, rank=0, layout="canonical", finalize=True, **fields):
        """The rank's LoadModel request, and its arena."""
        count = next((spec.shape[0] for spec in self.specs if spec.role != "plain"), 0)
        experts = _experts_of(count, sizes, rank)
        held, chunks, end = [], [], 0
        for spec in self.specs:
            names = [spec.name, *spec.aliases]
            for name, *aliases in [names] if sizes.lm_head_tp == sizes.embedding_tp else zip(names):
                cut = self._cut_of(name, spec, sizes, rank)
                scheme = self.scheme if self._is_quantized(spec) else None
                shape, arrays = _piece(spec, self._arrays[spec.name], scheme, cut, experts)
                stored = {}
                for key, array in arrays.items():
                    stored[key] = StoredArray(end, str(array.dtype).removeprefix("torch."), list(array.shape))
                    if finalize and key == "weight_packed":
                        array = array.mT
                    elif finalize and not scheme and spec.role != "plain" and array.numel():
                        array = to_runtime(array, layout, spec.role)
                    raw = array.flatten().clone().view(torch.uint8) if array.numel() else _padding(0)
                    chunks += [raw, _padding(-len(raw) % 256)]
                    end += len(raw) + len(chunks[-1])
                held.append(HeldParameter(name, aliases, spec.dtype, shape, spec.role, scheme, cut, stored))
        fields = {"device": "cpu", "max_batch": 64, "memory_socket": "", "offsets": []} | fields
        shard = Shard(rank, sizes, experts, held)
        load = LoadModel(
            self.folder, self.dtype, moe_layout=layout, manifest=Manifest([]), shard=shard, **fields
        )
        return load, torch.cat(chunks)

    def _cut_of(self, name, spec, sizes, rank):
        if spec.role == "plain":
            found = [(group, axis) for pattern, group, axis in _CUTS if re.search(pattern + "$", name)]
        else:
            found = [("tp", "rows" if spec.role == "w13" else "columns")] if sizes.ep == 1 else []
        if not found or (pieces := getattr(sizes, found[0][0])) == 1:
            return None
        ((group, axis),), piece = found, rank % pieces
        features = spec.tensors[0].shape[axis == "columns"]
        if group in ("embedding_tp", "lm_head_tp"):
            width = -(-features // 64) * 64 // pieces
            start, stop = min(piece * width, features), min((piece + 1) * width, features)
            return Cut(group, axis, start, stop - start)
        if re.search(r"\.[kv]_proj\.", name) and pieces > (heads := self.config.num_key_value_heads):
            pieces, piece = heads, piece // (pieces // heads)
        assert features % pieces == 0
        return Cut(group, axis, piece * features // pieces, features // pieces)


def _padding(size):
    return torch.full([size], 0xFF, dtype=torch.uint8)


def _experts_of(count, sizes, rank):
    piece = rank % sizes.ep
    if sizes.expert_placement == "round_robin":
        return list(range(count)[piece :: sizes.ep])
    return torch.arange(count).tensor_split(sizes.ep)[piece].tolist()


def _piece(spec, arrays, scheme, cut, experts):
    """The shape of the rank's part, and its arrays."""
    if scheme is None:
        part = _plain_piece(spec, arrays["weight"], cut, experts)
        return list(part.shape), {"weight": part}
    pieces = {}
    for key, array in arrays.items():
        if key == "weight_scale":
            array = array.view(len(array), array.shape[1], -1)
        if key in _PAYLOADS and spec.role != "plain":
            array = array.unflatten(0, (spec.shape[0], -1))[experts].flatten(0, 1)
        if cut and (unit := _units(scheme)[key][cut.axis == "columns"]):
            assert cut.start % unit == 0 or not cut.size
            array = array.narrow(1 + (cut.axis == "columns"), cut.start // unit, -(-cut.size // unit))
        pieces[key] = array
    return list(_plain_piece(spec, torch.empty(spec.shape), cut, experts).shape), pieces


def _plain_piece(spec, weight, cut, experts):
    if spec.role == "plain":
        return weight.narrow(int(cut.axis == "columns"), cut.start, cut.size) if cut else weight
    halves = weight[experts].chunk(2 if spec.role == "w13" else 1, dim=1)
    if cut:
        halves = [half.narrow(1 + (cut.axis == "columns"), cut.start, cut.size) for half in halves]
    return torch.cat(halves, dim=1)


def _units(scheme):
    """How many rows and columns of the weight one element of each array stands for. None is all."""
    if not isinstance(scheme, IntScheme):
        return {"weight": (1, 1), "weight_scale_inv": scheme.block, "weight_scale": (None, None)}
    per_word = 32 // scheme.bits
    return {
        "weight_packed": (1, per_word),
        "weight_scale": (1, scheme.group_size),
        "weight_zero_point": (per_word, scheme.group_size),
        "weight_shape": (None, None),
    }
