"""Finding a model's files and loading them, with no remote code, no pickle and no silent random weights."""

import json
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from safetensors import SafetensorError, safe_open
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedConfig, PreTrainedModel

RANDOM_INIT_MARK = "baton_random_init"

_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_SMALL_FILES = ["*.json", "*.jinja", "*.model", "*.txt"]
_UNQUANTIZED_DTYPES = {"BF16", "F16", "F32", "F64", "I64", "BOOL"}


class ModelError(ValueError):
    """The model's files are absent or unusable."""


def load_model(path: str, *, dtype: torch.dtype = torch.float32, seed: int = 0) -> PreTrainedModel:
    """Loads the causal language model of a folder or hub id onto the CPU, in evaluation mode.

    A folder with no weights and `"baton_random_init": true` in its config.json gives random weights that
    depend on `seed` alone. Any other missing or misshapen weight raises ValueError.
    """
    folder = find_model(path, weights=True)
    config = read_config(folder)
    has_weights = stored_shapes(folder, config) is not None
    # What is loaded has plain weights of its own, and a copy saved from it must not claim otherwise.
    for part in (config, config.get_text_config()):
        vars(part).pop(RANDOM_INIT_MARK, None)
        vars(part).pop("quantization_config", None)
    model = _pretrained(folder, config, dtype) if has_weights else _random(config, dtype, seed)
    model.eval()
    return model


def find_model(path: str, *, weights: bool) -> Path:
    """The local folder of `path`. A hub model is downloaded, its weights only if asked for."""
    if Path(path).is_dir():
        return Path(path)
    if Path(path).is_absolute():
        raise ModelError(f"{path} is not a folder; give the folder that holds config.json, or a hub id")
    folder = _download(path, _SMALL_FILES)
    return _download(path, _SMALL_FILES + _weight_files(folder)) if weights else folder


def read_config(folder: Path) -> PreTrainedConfig:
    if not (folder / "config.json").is_file():
        raise ModelError(f"{folder} has no config.json; give a folder that save_pretrained wrote")
    try:
        config: PreTrainedConfig = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:
        raise ModelError(
            f"{folder / 'config.json'} does not describe a model that is built into transformers "
            f"(Baton runs no code that comes with a model): {error}"
        ) from error
    if hasattr(config, "transformers_weights"):
        raise ModelError(f"remove transformers_weights from {folder / 'config.json'}; Baton reads {_WEIGHTS}")
    return config


def stored_shapes(folder: Path, config: PreTrainedConfig) -> dict[str, list[int]] | None:
    """The shape of each tensor on disk, once every file is found whole. None for a random start."""
    files = [folder / name for name in _weight_files(folder)]
    if files == [folder / _WEIGHTS] and not files[0].is_file():
        if any(folder.glob("pytorch_model*.bin")):
            raise ModelError(
                f"{folder} has only pickled weights, which Baton never reads; save as safetensors"
            )
        if getattr(config, RANDOM_INIT_MARK, None) is True and not any(folder.glob("*.safetensors")):
            return None
        raise ModelError(
            f"{folder} has neither {_WEIGHTS} nor {_INDEX}; "
            f'to start from random weights, put "{RANDOM_INIT_MARK}": true in its config.json'
        )
    quantized = any(getattr(part, "quantization_config", None) for part in (config, config.get_text_config()))
    shapes = {}
    for file in files:
        for name, (dtype, shape) in _read_header(file).items():
            if quantized and dtype not in _UNQUANTIZED_DTYPES:
                raise ModelError(
                    f"{file} is quantized ({name} is {dtype}); training needs the unquantized model"
                )
            shapes[name] = shape
    return shapes


def _download(hub_id: str, patterns: list[str]) -> Path:
    try:
        return Path(huggingface_hub.snapshot_download(hub_id, allow_patterns=patterns, ignore_patterns="*/*"))
    except Exception as error:
        raise ModelError(
            f"'{hub_id}' is not a folder, and could not be fetched as a hub id; check its spelling: {error}"
        ) from error


def _weight_files(folder: Path) -> list[str]:
    if (folder / _WEIGHTS).is_file() or not (folder / _INDEX).is_file():
        return [_WEIGHTS]
    try:
        return sorted(set(json.loads((folder / _INDEX).read_bytes())["weight_map"].values()))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ModelError(f"{folder / _INDEX} has no valid weight_map: {error}") from error


def _read_header(file: Path) -> dict[str, tuple[str, list[int]]]:
    try:
        with safe_open(file, framework="pt") as tensors:
            slices = {name: tensors.get_slice(name) for name in tensors.offset_keys()}
            return {name: (part.get_dtype(), part.get_shape()) for name, part in slices.items()}
    except (OSError, SafetensorError) as error:
        raise ModelError(
            f"{file} is not a whole safetensors file; copy or download it again: {error}"
        ) from error


def _pretrained(folder: Path, config: PreTrainedConfig, dtype: torch.dtype) -> PreTrainedModel:
    loaded: Any = AutoModelForCausalLM.from_pretrained(
        folder,
        config=config,
        dtype=dtype,
        use_safetensors=True,
        trust_remote_code=False,
        # Mismatches are refused below, by name.
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    model: PreTrainedModel = loaded[0]
    report = loaded[1]
    faults = [f"{name} is missing" for name in sorted(report["missing_keys"])]
    faults += [
        f"{name} is {list(stored)} instead of {list(expected)}"
        for name, stored, expected in sorted(report["mismatched_keys"])
    ]
    if faults:
        more = f", and {len(faults) - 1} more" if len(faults) > 1 else ""
        raise ModelError(f"the weights in {folder} do not fit its config.json: {faults[0]}{more}")
    return model


def _random(config: PreTrainedConfig, dtype: torch.dtype, seed: int) -> PreTrainedModel:
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        torch.default_generator.manual_seed(seed)
        model: PreTrainedModel = AutoModelForCausalLM.from_config(
            config, dtype=torch.float32, trust_remote_code=False
        )
        if dtype != torch.float32:
            # Drawing in another dtype gives other numbers, and `.to` would narrow the rotary table too.
            weights = model.state_dict()
            model = AutoModelForCausalLM.from_config(config, dtype=dtype, trust_remote_code=False)
            model.load_state_dict(weights)
    return model
