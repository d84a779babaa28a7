"""Times a weight update, from `publish` to an open gate, beside a plain copy and PyTorch's usual method."""

import json
import shutil
import tempfile
from pathlib import Path

from jobs import ROOT, run_quickstart

# The shapes of Qwen2.5-0.5B (0.99 GB in 290 tensors) and of Qwen3-8B (16.4 GB in 399), with random weights.
MODELS = {
    "cpu": {
        "model_type": "qwen2",
        "hidden_size": 896,
        "intermediate_size": 4864,
        "num_hidden_layers": 24,
        "num_attention_heads": 14,
        "num_key_value_heads": 2,
        "tie_word_embeddings": True,
    },
    "cuda": {
        "model_type": "qwen3",
        "hidden_size": 4096,
        "intermediate_size": 12288,
        "num_hidden_layers": 36,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "head_dim": 128,
    },
}
CASES = {
    "dense-coverage": {"digest": False, "probe": False},
    "dense": {"digest": True, "probe": False},
    "dense-probe": {"digest": True, "probe": True},
}
ROUNDS = 9


def measure(case: str, device: str, overrides: list[str]) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = shutil.copytree(ROOT / "configs/quickstart/model", folder / "model")
        config = MODELS[device] | {"vocab_size": 151936, "baton_random_init": True}
        (model / "config.json").write_text(json.dumps(config))
        settings = {
            "run_dir": str(folder / "run"),
            "model.path": str(model),
            "rollout": {"prompts": 1, "samples_per_prompt": 1, "max_new_tokens": 1},
            # The trainer has left before the first checkpoint is due.
            "schedule": {"steps": ROUNDS + 1, "checkpoint_every": ROUNDS + 1},
            # Baton would count on an optimizer, which this trainer does not have, and offload for it.
            "cluster": {"device": device, "memory": "1024GiB"},
            "trainer": {
                "command": ["python", str(ROOT / "bench/update_trainer.py"), str(folder / "row.json")]
            },
            "engine": {},
            # A retry would be timed as one slow update.
            "update": CASES[case] | {"on_failure": "halt"},
        }
        job = run_quickstart(settings, overrides)
        # The trainer leaves once it has its figures, which fails the job but spares saving the model.
        if not (folder / "row.json").exists():
            raise RuntimeError(f"the job for {case} failed:\n{job.stderr}")
        return {"case": case, **json.loads((folder / "row.json").read_text())}
