"""Which of a model's parameters a quantization_config quantizes, and how."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace
from transformers import PreTrainedModel

from baton._messages import IntScheme, Manifest, ParameterSpec, Scheme
from baton._quantization.fp8_config import fp8_selector
from baton._quantization.int_config import int_selector
from baton._quantization.selection import Module, SchemeError, Selector, spellings

_METHODS = {"compressedtensors": "compressed-tensors", "fp8": "fp8"}
_LINEAR = frozenset({"Linear", "Module"})


def apply_schemes(
    manifest: Manifest,
    skeleton: PreTrainedModel,
    quantization_config: Mapping[str, Any] | None,
    stored_names: Iterable[str] = (),
) -> Manifest:
    """Raises SchemeError. `stored_names` are the tensors of a checkpoint that has this very config."""
    select = _selector(quantization_config or {}, stored_names)
    if select is None:
        return manifest
    modules = _Modules(skeleton)
    parameters = [replace(spec, scheme=_scheme_of(spec, modules, select)) for spec in manifest.parameters]
    if not any(spec.scheme for spec in parameters):
        matrices = [spec.tensors[0].name for spec in parameters if len(spec.tensors[0].shape) == 2]
        raise SchemeError(
            f"it quantizes none of the model's {sum(len(spec.tensors) for spec in parameters)} tensors; "
            "check what it targets and leaves out against module names such as "
            f"{matrices[len(matrices) // 2].removesuffix('.weight')}"
        )
    return replace(manifest, parameters=parameters)


def _selector(config: Mapping[str, Any], stored_names: Iterable[str]) -> Selector | None:
    method = config.get("quant_method")
    if method == "compressed-tensors":
        return int_selector(config, serving=True)
    if method == "fp8":
        scales = (
            name for name in stored_names if name.endswith((".weight_scale", "_proj_scale", "_scale_inv"))
        )
        return fp8_selector(config, frozenset(name.rpartition(".")[0] for name in scales))
    # An unknown method passes through, so a slip must not pass for one.
    if meant := _METHODS.get(re.sub(r"[^a-z0-9]", "", str(method).lower())):
        raise SchemeError(f"quant_method is {method!r}; did you mean {meant!r}?")
    if not isinstance(method, str):
        for key, meant in (("config_groups", "compressed-tensors"), ("weight_block_size", "fp8")):
            if key in config:
                raise SchemeError(f"it has {key} but names no quant_method; add quant_method: {meant}")
        if "fp8" in config.values() or method is not None:
            raise SchemeError("it needs a quant_method, such as fp8 or compressed-tensors")
    return None


class _Modules:
    def __init__(self, skeleton: PreTrainedModel) -> None:
        self._skeleton = skeleton
        self._head = skeleton.get_output_embeddings()

    def of(self, parameter: str, tensors: Iterable[str]) -> list[Module]:
        """The module of each tensor of a parameter. None at all for a bias and the like."""
        path, _, attribute = parameter.rpartition(".")
        owner = self._skeleton.get_submodule(path)
        if path.endswith(".experts") and getattr(owner, attribute).dim() == 3:
            classes = _LINEAR
        elif attribute == "weight":
            classes = frozenset(base.__name__ for base in type(owner).__mro__[:-1])
        else:
            return []
        shared = classes, owner is self._head, spellings(path)
        return [Module(spellings(name.rpartition(".")[0]), *shared) for name in tensors]


def _scheme_of(spec: ParameterSpec, modules: _Modules, select: Selector) -> Scheme | None:
    names = [tensor.name for tensor in spec.tensors]
    schemes = [select(module) for module in modules.of(spec.name, names)]
    scheme = schemes[0] if schemes else None
    for name, other in zip(names, schemes, strict=False):
        if other != scheme:
            raise SchemeError(
                f"{names[0]} would be {_describe(scheme)} and {name} {_describe(other)}, but both are "
                f"parts of {spec.name}; treat them alike"
            )
    for alias in spec.aliases:
        if scheme or any(map(select, modules.of(alias, [alias]))):
            raise SchemeError(
                f"{alias} is tied to {spec.name}, so neither can be quantized; "
                f"leave {(spec.name if scheme else alias).rpartition('.')[0]} out"
            )
    if scheme:
        _check_shapes(spec, scheme)
    return scheme


def _check_shapes(spec: ParameterSpec, scheme: Scheme) -> None:
    first = spec.tensors[0]
    for tensor in spec.tensors:
        if len(tensor.shape) != 2 or tensor.shape != first.shape or not tensor.name.endswith(".weight"):
            raise SchemeError(
                f"{tensor.name} is {tensor.shape}, and only matrices named *.weight, of one shape in a fused "
                f"parameter, can be quantized; leave {tensor.name.rpartition('.')[0]} out"
            )
    if isinstance(scheme, IntScheme) and scheme.group_size and first.shape[1] % scheme.group_size:
        raise SchemeError(
            f"group_size {scheme.group_size} does not divide the {first.shape[1]} columns of {first.name}; "
            "choose one that does, or add the module to ignore"
        )


def _describe(scheme: Scheme | None) -> str:
    if isinstance(scheme, IntScheme):
        unit = f"in groups of {scheme.group_size}" if scheme.group_size else "per channel"
        return f"{'symmetric' if scheme.symmetric else 'asymmetric'} int{scheme.bits} {unit}"
    return "FP8" if scheme else "unquantized"
