"""The quantization_config of FP8 checkpoints."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from msgspec import Meta, Struct

from baton._messages import Fp8Scheme
from baton._quantization.selection import Module, Selector, compile_pattern, parse, require

# Linear layers that choose experts or weigh heads. Published FP8 checkpoints leave them alone, listed or not.
_GATES = {"gate", "router", "shared_expert_gate", "weights_proj", "in_proj_a", "in_proj_b", "in_proj_ba"}
_PLAIN_NAME = re.compile(r"[\w.-]*")
_Side = Annotated[int, Meta(gt=0, lt=2**31)]


class _Config(Struct):
    quant_method: str
    fmt: str | None = None
    activation_scheme: str = "dynamic"
    weight_block_size: tuple[_Side, _Side] | None = None
    scale_fmt: str | None = None
    modules_to_not_convert: list[str] | None = None
    ignored_layers: list[str] | None = None
    modules_to_convert: list[str] | None = None
    weight_per_tensor: bool = False
    act_per_tensor: bool = False
    dequantize: bool = False


def fp8_scheme(given: Mapping[str, Any]) -> Fp8Scheme:
    """How the weights are stored, whichever of them are."""
    config = parse(_Config, given, "quantization_config", allow_unknown=True)
    require("fmt", config.fmt or "e4m3", "e4m3", "float8_e4m3fn")
    require("scale_fmt", config.scale_fmt, None, "float", "ue8m0")
    return Fp8Scheme(config.weight_block_size, config.scale_fmt == "ue8m0")


def fp8_selector(given: Mapping[str, Any], scaled: frozenset[str]) -> Selector:
    """`scaled` are the modules that a checkpoint of this config holds a scale for, if there is one."""
    config = parse(_Config, given, "quantization_config")
    scheme = fp8_scheme(given)
    require("activation_scheme", config.activation_scheme.lower(), "dynamic")
    require("modules_to_convert", config.modules_to_convert or None, None)
    if scheme.block is None:
        require("without weight_block_size, scale_fmt", config.scale_fmt, None, "float")
    else:
        require("with weight_block_size, weight_per_tensor", config.weight_per_tensor, False)
    excluded = _exclusions([*(config.modules_to_not_convert or []), *(config.ignored_layers or [])])

    def select(module: Module) -> Fp8Scheme | None:
        if "Linear" not in module.classes or module.is_head:
            return None
        names = module.names + module.holders
        left_alone = scaled.isdisjoint(names) if scaled else names[0].rpartition(".")[2] in _GATES
        return None if left_alone or any(map(excluded, names)) else scheme

    return select


def _exclusions(entries: list[str]) -> Callable[[str], bool]:
    """A plain entry is whole parts of a name, so `mlp.gate` spares `mlp.gate_proj`. Others are patterns."""
    plain = {entry.strip(".").removesuffix(".weight") for entry in entries if _PLAIN_NAME.fullmatch(entry)}
    patterns = [compile_pattern(entry) for entry in entries if not _PLAIN_NAME.fullmatch(entry)]

    @functools.cache
    def listed(name: str) -> bool:
        suffix = name
        while suffix:
            if suffix in plain:
                return True
            suffix = suffix.partition(".")[2]
        return "." in name and listed(name.rpartition(".")[0])

    return lambda name: (bool(plain) and listed(name)) or any(pattern.match(name) for pattern in patterns)
