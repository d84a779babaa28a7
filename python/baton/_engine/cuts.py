"""Makes a transformers model compute from one rank's pieces of its weights.

Between two layers every rank holds the same activations. Partial products are added in FP32 and rounded
once, as inside an uncut product, so that a cut seldom changes a bit and with it a token's experts.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, linear, pad

from baton._engine.groups import Group
from baton._messages import Cut, Shard

_VOCABULARY_MULTIPLE = 64


def apply_cuts(model: nn.Module, shard: Shard, groups: Mapping[str, Group]) -> None:
    cuts = {name: held.cut for held in shard.parameters for name in (held.name, *held.aliases) if held.cut}
    for name, module in model.named_modules():
        if name.endswith(".self_attn"):
            _fit_attention(name, module, cuts, groups)
        elif cut := cuts.get(f"{name}.weight"):
            _fit_layer(module, cut, groups[cut.group])
    for held in shard.parameters:
        if held.role == "w2" and (held.cut or "ep" in groups):
            experts = model.get_submodule(held.name.rpartition(".")[0])
            group = groups["tp" if held.cut else "ep"]
            experts.forward = partial(_run_experts, experts, shard.experts, group, held.cut is not None)


def _fit_layer(layer: nn.Module, cut: Cut, group: Group) -> None:
    """A projection that is cut by rows needs nothing: its consumer is cut by columns."""
    if isinstance(layer, nn.Embedding):
        layer.forward = partial(_embed, layer, cut, group)  # type: ignore[method-assign]
    elif cut.axis == "columns":
        layer.forward = partial(_project_columns, layer, group)
    elif cut.group in ("lm_head_tp", "embedding_tp"):
        # A hook, so that the probe's can widen the rank's logits first.
        layer.register_forward_hook(lambda head, _, logits: _join_logits(logits, head.out_features, group))


def _fit_attention(name: str, attention: Any, cuts: Mapping[str, Cut], groups: Mapping[str, Group]) -> None:
    heads = groups.get("tp")
    if heads is not None and hasattr(attention, "k_proj"):
        keys = cuts.get(f"{name}.k_proj.weight")
        key_pieces = attention.k_proj.out_features // keys.size if keys else 1
        attention.num_key_value_groups = attention.num_key_value_groups * key_pieces // heads.size
    if heads is not groups.get("o_proj_tp"):
        columns = cuts.get(f"{name}.o_proj.weight")
        attention.o_proj.register_forward_pre_hook(lambda _, inputs: _cut_anew(inputs[0], heads, columns))


def _cut_anew(features: Tensor, heads: Group | None, columns: Cut | None) -> Tensor:
    whole = heads.join(features) if heads else features
    return whole.narrow(-1, columns.start, columns.size) if columns else whole


def _embed(table: nn.Embedding, cut: Cut, group: Group, tokens: Tensor) -> Tensor:
    weight, rows = table.weight, tokens - cut.start
    found = weight.new_zeros((*tokens.shape, table.embedding_dim), dtype=torch.float32)
    if cut.size:
        held = (rows >= 0) & (rows < cut.size)
        found = torch.where(held[..., None], embedding(rows * held, weight), found)
    return group.sum(found).to(weight.dtype)


def _join_logits(logits: Tensor, vocabulary: int, group: Group) -> Tensor:
    width = (vocabulary + -vocabulary % _VOCABULARY_MULTIPLE) // group.size
    return group.join(pad(logits, (0, width - logits.shape[-1])))[..., :vocabulary]


def _project_columns(layer: Any, group: Group, features: Tensor) -> Tensor:
    total = group.sum(_wide_product(features, layer.weight))
    return (total if layer.bias is None else total + layer.bias).to(features.dtype)


def _wide_product(features: Tensor, weight: Tensor) -> Tensor:
    if features.is_cuda and features.dtype != torch.float32:
        product = torch.mm(features.flatten(0, -2), weight.T, out_dtype=torch.float32)
        return product.view(*features.shape[:-1], -1)
    return linear(features.float(), weight.float())


def _run_experts(
    experts: Any,
    held: Sequence[int],
    group: Group,
    is_cut: bool,
    hidden_states: Tensor,
    top_k_index: Tensor,
    top_k_weights: Tensor,
) -> Tensor:
    """Rounds where transformers' `grouped_mm` experts do. A slot is one of a token's choices."""
    tokens, choices = top_k_index.shape
    chosen = top_k_index.flatten()
    slots_of = chosen.argsort().split(chosen.bincount(minlength=experts.num_experts).tolist())
    outputs = hidden_states.new_zeros((len(chosen), hidden_states.shape[-1]), dtype=torch.float32)
    project_down = _wide_product if is_cut else linear
    for expert, w13, w2 in zip(held, experts.gate_up_proj, experts.down_proj, strict=True):
        if len(slots := slots_of[expert]):
            inner = experts._apply_gate(linear(hidden_states[slots // choices], w13))
            outputs[slots] = project_down(inner, w2).float()
    if is_cut:
        group.sum(outputs)
    weighted = outputs.to(hidden_states.dtype).view(tokens, choices, -1) * top_k_weights[..., None]
    total = weighted.sum(dim=1, dtype=torch.float32)
    return (total if is_cut else group.sum(total)).to(hidden_states.dtype)
