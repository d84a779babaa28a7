"""A group's samples as one row, in which the tokens that they begin with in common come once."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedConfig

# In these, a token learns of others through the attention mask alone, and of its place through position_ids.
FAMILIES = frozenset({"deepseek_v3", "llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe"})
# Attention to this many tokens for each hidden unit costs a token as much as the rest of a layer does.
_ATTENDED_PER_HIDDEN_UNIT = 6
# A mask of one's own rules out the fastest attention kernels, so a small saving would be none.
_MOST_COST = 0.8

_Path = list[int]


@dataclass(frozen=True)
class Packed:
    inputs: dict[str, Tensor]
    predictors: Tensor
    """For each of `tokens[response_mask]`, the input before it, counted through all rows."""


def pack(config: PreTrainedConfig, tokens: Tensor, response_mask: Tensor, groups: Tensor) -> Packed | None:
    """None where the model would not compute the same, or it would not pay."""
    samples, width = tokens.shape
    window = getattr(config, "sliding_window", None) or width
    if config.model_type not in FAMILIES or config._attn_implementation != "sdpa" or width > window:
        return None
    predicts = response_mask[:, 1:].cpu().numpy()
    if not predicts.any():
        return None
    lengths = (predicts * np.arange(1, width)).max(axis=1)
    texts = [text[:length] for text, length in zip(tokens.tolist(), lengths, strict=True)]
    members = [list(run) for _, run in groupby(range(samples), groups.tolist().__getitem__)]
    trees = [_merge([texts[sample] for sample in group]) for group in members]
    rows, row_width = len(trees), max(len(nodes) for nodes, _ in trees)

    unit = _ATTENDED_PER_HIDDEN_UNIT * config.hidden_size
    if rows * row_width * (unit + row_width) > _MOST_COST * samples * (width - 1) * (unit + width / 2):
        return None

    ids, positions = np.zeros((2, rows, row_width), np.int64)
    places = np.zeros(predicts.shape, np.int64)
    on_path = np.zeros((rows, max(map(len, members)), row_width), np.float32)
    for row, (group, (nodes, paths)) in enumerate(zip(members, trees, strict=True)):
        ids[row, : len(nodes)] = nodes
        for index, (sample, path) in enumerate(zip(group, paths, strict=True)):
            positions[row, path] = range(len(path))
            places[sample, : len(path)] = path
            on_path[row, index, path] = 1
        places[group] += row * row_width

    def moved(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(tokens.device)

    inputs = {
        "input_ids": moved(ids),
        "position_ids": moved(positions),
        "attention_mask": _mask(moved(on_path)),
    }
    return Packed(inputs, moved(places[predicts]))


def _merge(texts: list[list[int]]) -> tuple[list[int], list[_Path]]:
    """The tokens of a prefix tree, each after its parent, and each text's way through them."""
    nodes: dict[tuple[int, int], int] = {}
    paths = []
    for text in texts:
        node = -1
        paths.append([node := nodes.setdefault((node, token), len(nodes)) for token in text])
    return [token for _, token in nodes], paths


def _mask(on_path: Tensor) -> Tensor:
    """A token sees the earlier ones of its samples. Padding sees itself, as a row must see something."""
    seen = (on_path.mT @ on_path).tril_() > 0
    seen.diagonal(dim1=1, dim2=2).fill_(True)
    return seen.unsqueeze(1)
