"""Times a weight update, from `publish` to an open gate, beside a plain copy and PyTorch's usual method."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from jobs import ROOT, paired, read_rows, run_quickstart
from shapes import MANY_EXPERTS, QWEN3_8B, QWEN25_500M, Shape, dense_of, write_model

ROUNDS = 15
INT4 = {
    "quant_method": "compressed-tensors",
    "format": "pack-quantized",
    "config_groups": {
        "group_0": {
            "targets": ["Linear"],
            "weights": {
                "type": "int",
                "num_bits": 4,
                "strategy": "group",
                "group_size": 128,
                "symmetric": True,
            },
        }
    },
    "ignore": ["lm_head", "re:.*self_attn.*", "re:.*mlp.gate$"],
}
BLOCKED = {"engine.moe_layout": "blocked"}


@dataclass(frozen=True)
class Case:
    shape: Shape
    settings: Mapping[str, object] = field(default_factory=dict)
    peer: str | None = "copy"
    """What it does to experts. None leaves it out, for its memory or its time."""
    shared: bool = False


CASES = {
    "dense": Case(QWEN25_500M),
    "dense-coverage": Case(QWEN25_500M, {"update.digest": False}, shared=True),
    "dense-shared": Case(QWEN25_500M, shared=True),
    "dense-probe": Case(QWEN25_500M, {"update.probe": True}),
    "moe-blocked": Case(MANY_EXPERTS, BLOCKED, "blocked"),
    "moe-blocked-shared": Case(MANY_EXPERTS, BLOCKED, "blocked", shared=True),
    "moe-int4": Case(MANY_EXPERTS, {"model.quantization_config": INT4}, "int4"),
}
LARGE_CASES = {
    "dense-8gb": Case(dense_of(8), peer=None),
    "moe-blocked-8gb": Case(MANY_EXPERTS | {"num_hidden_layers": 312}, BLOCKED, peer=None),
}


def measure(name: str, device: str, overrides: list[str]) -> dict[str, object]:
    case = (CASES | LARGE_CASES)[name]
    if device == "cuda" and (case.shape is not QWEN25_500M or case.shared):
        raise SystemExit(f"{name} has no counterpart on a GPU: use dense or dense-probe")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        order = {"out": str(folder / "row.json"), "peer": case.peer, "shared": case.shared}
        settings = {
            "run_dir": str(folder / "run"),
            "model.path": write_model(folder / "model", QWEN3_8B if device == "cuda" else case.shape),
            "rollout": {"prompts": 1, "samples_per_prompt": 1, "max_new_tokens": 1},
            # The trainer has left before the first checkpoint is due.
            "schedule": {"steps": ROUNDS + 1, "checkpoint_every": ROUNDS + 1},
            # Baton would count on an optimizer, which this trainer does not have, and offload for it.
            "cluster": {"device": device, "memory": "1024GiB"},
            "trainer": {"command": ["python", str(ROOT / "bench/update_trainer.py"), json.dumps(order)]},
            "engine": {},
            # A retry would be timed as one slow update.
            "update": {"probe": False, "on_failure": "halt"},
        }
        job = run_quickstart({**settings, **case.settings}, overrides)
        # The trainer leaves once it has its figures, which fails the job but spares saving the model.
        if not (folder / "row.json").exists():
            raise RuntimeError(f"the job for {name} failed:\n{job.stderr}")
        row = json.loads((folder / "row.json").read_text())
        times = row.pop("baton_s"), row.pop("floor_s"), row.pop("peer"), row.pop("peer_s")
        return {"case": name, **paired(*times), **row, "phases_ms": _phases_ms(folder / "run")}


def _phases_ms(run_dir: Path) -> dict[str, float]:
    seconds = defaultdict(list)
    for row in read_rows(run_dir / "events.jsonl"):
        if row["event"] == "phase" and row["status"] == "ok":
            seconds[row["phase"]].append(row["seconds"])
    return {phase: 1000 * median(each) for phase, each in seconds.items()}
