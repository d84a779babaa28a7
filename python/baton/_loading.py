"""Finding a model's files and loading them, with no remote code, no pickle and no silent random weights."""

from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from transformers import AutoModelForCausalLM, PreTrainedConfig, PreTrainedModel

from baton._checkpoint.reader import Checkpoint
from baton._model.config import read_config
from baton._model.files import INDEX, WEIGHTS, ModelError, weight_files
from baton._model.manifest import build_manifest
from baton._model.skeleton import bind_weights, build_described

RANDOM_INIT_MARK = "baton_random_init"

_SMALL_FILES = ["*.json", "*.jinja", "*.model", "*.txt"]


def load_model(path: str, *, dtype: torch.dtype = torch.float32, seed: int = 0) -> PreTrainedModel:
    """Loads the causal language model of a folder or hub id onto the CPU, in evaluation mode.

    An int4, int8 (compressed-tensors) or FP8 checkpoint is dequantized into a plain model.
    A folder with no weights and `"baton_random_init": true` in its config.json gives random weights that
    depend on `seed` alone. Any other missing or misshapen weight raises ValueError.
    """
    folder = find_model(path, weights=True)
    config = read_config(folder)
    checkpoint = open_checkpoint(folder, config)
    if checkpoint is None:
        model = _random(config, dtype, seed)
    elif needs_own_reader(checkpoint, config):
        model = _read(checkpoint, folder, dtype)
    else:
        model = _pretrained(folder, config, dtype)
    # What is loaded has weights of its own, and a copy saved from it must not claim otherwise.
    for part in (model.config, model.config.get_text_config()):
        vars(part).pop(RANDOM_INIT_MARK, None)
    model.eval()
    return model


def find_model(path: str, *, weights: bool) -> Path:
    """The local folder of `path`. A hub model is downloaded, its weights only if asked for."""
    if Path(path).is_dir():
        return Path(path)
    if Path(path).is_absolute():
        raise ModelError(f"{path} is not a folder; give the folder that holds config.json, or a hub id")
    folder = _download(path, _SMALL_FILES)
    return _download(path, _SMALL_FILES + weight_files(folder)) if weights else folder


def open_checkpoint(folder: Path, config: PreTrainedConfig) -> Checkpoint | None:
    """None for a random start."""
    if (folder / WEIGHTS).is_file() or (folder / INDEX).is_file():
        return Checkpoint(folder)
    if any(folder.glob("pytorch_model*.bin")):
        raise ModelError(f"{folder} has only pickled weights, which Baton never reads; save as safetensors")
    if getattr(config, RANDOM_INIT_MARK, None) is True and not any(folder.glob("*.safetensors")):
        return None
    raise ModelError(
        f"{folder} has neither {WEIGHTS} nor {INDEX}; "
        f'to start from random weights, put "{RANDOM_INIT_MARK}": true in its config.json'
    )


def needs_own_reader(checkpoint: Checkpoint, config: PreTrainedConfig) -> bool:
    """from_pretrained knows more old names, but cannot dequantize unaided or find Kimi's language model."""
    nested = config.model_type == "deepseek_v3" and "language_model.model.norm.weight" in checkpoint.shapes
    return checkpoint.is_quantized or nested


def _download(hub_id: str, patterns: list[str]) -> Path:
    try:
        return Path(huggingface_hub.snapshot_download(hub_id, allow_patterns=patterns, ignore_patterns="*/*"))
    except Exception as error:
        raise ModelError(
            f"'{hub_id}' is not a folder, and could not be fetched as a hub id; check its spelling: {error}"
        ) from error


def _read(checkpoint: Checkpoint, folder: Path, dtype: torch.dtype) -> PreTrainedModel:
    model = build_described(str(folder), dtype)
    manifest = build_manifest(model)
    checkpoint.check(manifest)
    weights = [checkpoint.read(spec, getattr(torch, spec.dtype)) for spec in manifest.parameters]
    trainable = [name for name, parameter in model.named_parameters() if parameter.requires_grad]
    bind_weights(model, manifest, weights)
    for name in trainable:
        model.get_parameter(name).requires_grad_()
    return model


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
