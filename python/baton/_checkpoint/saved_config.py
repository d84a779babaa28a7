"""How other loaders will read a checkpoint that Baton has quantized."""

from collections.abc import Mapping
from typing import Any

from baton._messages import Fp8Scheme, IntScheme, Manifest, ParameterSpec


def explicit_config(given: Mapping[str, Any], manifest: Manifest) -> dict[str, Any]:
    """Loaders differ in their defaults and in how they read patterns, so this lists what is left out."""
    scheme = next(spec.scheme for spec in manifest.parameters if spec.scheme is not None)
    left_out = _unquantized_modules(manifest)
    if not isinstance(scheme, Fp8Scheme):
        return {**given, "format": "pack-quantized", "quantization_status": "compressed", "ignore": left_out}
    # It is another name for modules_to_not_convert, and some loaders prefer it.
    kept = {key: value for key, value in given.items() if key != "ignored_layers"}
    return kept | {
        "fmt": "e4m3",
        "activation_scheme": "dynamic",
        "weight_block_size": scheme.block and list(scheme.block),
        "modules_to_not_convert": left_out,
    }


def misread_by_transformers(manifest: Manifest) -> str | None:
    """What transformers 5.17 would get wrong in the checkpoint, in some cases without an error."""
    packs = any(isinstance(spec.scheme, IntScheme) for spec in manifest.parameters)
    for spec in manifest.parameters:
        match spec.scheme:
            case None if packs and spec.role != "plain":
                return "unquantized experts among packed weights"
            case IntScheme(symmetric=False) if spec.role != "plain":
                return "asymmetric experts"
            case Fp8Scheme(block=None):
                return "per-tensor FP8"
            case Fp8Scheme(block=(int(), int()) as block) if any(
                size > step and size % step for size, step in zip(spec.tensors[0].shape, block, strict=True)
            ):
                return "FP8 blocks that do not divide a matrix"
    return None


def _unquantized_modules(manifest: Manifest) -> list[str]:
    matrices = [spec for spec in manifest.parameters if len(spec.shape) > 1]
    quantized = {module for spec in matrices if spec.scheme is not None for module in _modules(spec)}
    return sorted({module for spec in matrices for module in _modules(spec)} - quantized)


def _modules(spec: ParameterSpec) -> set[str]:
    """By their names in memory and on disk."""
    names = spec.name, *spec.aliases, *(tensor.name for tensor in spec.tensors)
    return {name.rpartition(".")[0] for name in names}
