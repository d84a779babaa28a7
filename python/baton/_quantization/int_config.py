"""The quantization_config of compressed-tensors, with that library's rules for `targets` and `ignore`."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct

from baton._messages import IntScheme
from baton._quantization.selection import Module, SchemeError, Selector, compile_pattern, parse, require

_FORMAT = "pack-quantized"
_PRESETS = {
    "W4A16": IntScheme(4, 128, True),
    "W4A16_ASYM": IntScheme(4, 128, False),
    "W8A16": IntScheme(8, 128, True),
    "UNQUANTIZED": None,
}
_QUANTIZABLE = frozenset({"Linear", "Embedding"})


class _Config(Struct):
    config_groups: dict[str, Any]
    format: str | None = None
    ignore: list[str] | None = None
    kv_cache_scheme: Any = None
    sparsity_config: dict[str, Any] | None = None
    moe_sparsity_config: dict[str, Any] | None = None
    transform_config: dict[str, Any] | None = None
    # These tell how a checkpoint was made or how transformers loads it, and change no format.
    quant_method: Any = None
    quantization_status: Any = None
    global_compression_ratio: Any = None
    version: Any = None
    run_compressed: Any = None
    dequantize: Any = None
    use_optimized_inference: Any = None


class _Group(Struct):
    targets: list[str]
    weights: dict[str, Any] | None = None
    input_activations: Any = None
    output_activations: Any = None
    format: str | None = None


class _Weights(Struct):
    num_bits: int = 8
    type: str = "int"
    symmetric: bool = True
    strategy: str | None = None
    group_size: int | None = None
    actorder: str | bool | None = None
    dynamic: str | bool = False
    block_structure: Any = None
    sub_block_structure: Any = None
    scale_dtype: str | None = None
    zp_dtype: str | None = None
    # An observer belongs to calibration. Scales made on update always come from the minimum and maximum.
    observer: Any = None
    observer_kwargs: Any = None


class _Entries:
    """A list such as `targets`: module names, regular expressions and class names."""

    def __init__(self, entries: Iterable[str]) -> None:
        ordered = sorted(entries)
        self._patterns = {entry: compile_pattern(entry) for entry in ordered if entry.startswith("re:")}
        self.literals = frozenset(ordered) - self._patterns.keys()

    def best_match(self, module: Module) -> str | None:
        for name in module.names:
            if name in self.literals:
                return name
        for entry, pattern in self._patterns.items():
            if any(map(pattern.match, module.names)):
                return entry
        return min(module.classes & self.literals, default=None)


def int_selector(given: Mapping[str, Any], *, serving: bool) -> Selector:
    config = parse(_Config, given, "quantization_config", allow_unknown=not serving)
    require("format", config.format or _FORMAT, _FORMAT, "mixed-precision")
    require("transform_config", config.transform_config or None, None)
    for key in ("sparsity_config", "moe_sparsity_config"):
        require(f"{key}.format", (getattr(config, key) or {"format": "dense"}).get("format"), "dense")
    if serving:
        require("kv_cache_scheme", config.kv_cache_scheme, None)
    # As in the library, a target that two groups list belongs to the later one.
    schemes: dict[str, IntScheme | None] = {}
    for name, group in config.config_groups.items():
        listed, scheme = _read_group(name, group, serving)
        schemes |= dict.fromkeys(listed, scheme)
    targets, ignore = _Entries(schemes), _Entries(config.ignore or [])

    def select(module: Module) -> IntScheme | None:
        target = targets.best_match(module)
        if target is None or ignore.best_match(module) is not None:
            return None
        if module.classes & _QUANTIZABLE:
            return schemes[target]
        if target in module.names and schemes[target]:
            raise SchemeError(f"the target {target} is neither a linear layer nor an embedding; remove it")
        return None

    return select


def _read_group(name: str, given: object, serving: bool) -> tuple[list[str], IntScheme | None]:
    place = f"config_groups.{name}"
    if isinstance(given, list):
        require(f"the preset in {place}", name.upper(), *_PRESETS)
        return parse(_Group, {"targets": given}, place).targets, _PRESETS[name.upper()]
    group = parse(_Group, given, place)
    require(f"{place}.format", group.format or _FORMAT, _FORMAT)
    if serving:
        require(f"{place}.input_activations", group.input_activations, None)
        require(f"{place}.output_activations", group.output_activations, None)
    return group.targets, None if group.weights is None else _read_weights(group.weights, f"{place}.weights")


def _read_weights(given: object, place: str) -> IntScheme:
    weights = parse(_Weights, given, place)
    require(f"{place}.type", weights.type.lower(), "int")
    require(f"{place}.num_bits", weights.num_bits, 4, 8)
    # "weight" and "static" only order the calibration. "group" moves columns between groups.
    require(f"{place}.actorder", weights.actorder or None, None, "weight", "static")
    require(f"{place}.dynamic", weights.dynamic, False)
    require(f"{place}.zp_dtype", weights.zp_dtype, None, "torch.int8", "int8")
    for key in ("block_structure", "sub_block_structure", "scale_dtype"):
        require(f"{place}.{key}", getattr(weights, key), None)

    size = weights.group_size
    if weights.strategy is None and size is None:
        raise SchemeError(f'{place} means one scale per tensor; give a group_size, or strategy "channel"')
    strategy = (weights.strategy or ("channel" if size == -1 else "group")).lower()
    require(f"{place}.strategy", strategy, "group", "channel")
    if strategy == "channel":
        require(f'with strategy "channel", {place}.group_size', size, None, -1)
        return IntScheme(weights.num_bits, None, weights.symmetric)
    if size is None or size <= 0:
        raise SchemeError(f'strategy "group" needs a positive {place}.group_size, not {size}')
    return IntScheme(weights.num_bits, size, weights.symmetric)
