"""TRL's GRPOTrainer, on the job that has just run in the folder that it is given."""

import json
import os
import runpy
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

# TRL reports each trainer that is made to Hugging Face, unless this is set before it is imported.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import yaml
from datasets import Dataset
from jobs import read_rows
from transformers import AutoTokenizer, TrainerCallback
from trl.trainer.grpo_config import GRPOConfig
from trl.trainer.grpo_trainer import GRPOTrainer

import baton


def settings(job: dict[str, Any]) -> GRPOConfig:
    rollout, trainer = job["rollout"], job["trainer"]
    return GRPOConfig(
        output_dir=str(Path(job["run_dir"]) / "trl"),
        seed=job["seed"],
        shuffle_dataset=False,
        max_steps=job["schedule"]["steps"],
        per_device_train_batch_size=rollout["prompts"] * rollout["samples_per_prompt"],
        num_generations=rollout["samples_per_prompt"],
        max_completion_length=rollout["max_new_tokens"],
        temperature=rollout["temperature"],
        top_p=rollout["top_p"],
        loss_type="dapo",
        epsilon=trainer["clip_range"],
        router_aux_loss_coef=0.0,
        optim="adamw_torch_fused",
        learning_rate=float(trainer["learning_rate"]),
        lr_scheduler_type="constant",
        adam_beta1=trainer["beta1"],
        adam_beta2=trainer["beta2"],
        adam_epsilon=float(trainer["epsilon"]),
        weight_decay=trainer["weight_decay"],
        max_grad_norm=trainer["max_grad_norm"],
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        logging_strategy="no",
        disable_tqdm=True,
        save_strategy="no",
        report_to="none",
    )


def prompts_as_trained(job: dict[str, Any]) -> Dataset:
    """In the order that the job took them, so that the two reward curves can be compared step by step."""
    prompts = read_rows(Path(job["data"]["path"]))
    samples = Path(job["run_dir"]) / "samples"
    groups = {
        (step, sample["group"]): prompts[sample["row"]]
        for step in range(1, job["schedule"]["steps"] + 1)
        for sample in read_rows(samples / f"step-{step}.jsonl")
    }
    return Dataset.from_list(list(groups.values()))


def main(run_dir: Path) -> None:
    job = yaml.safe_load((run_dir / "resolved.yaml").read_text())
    file, _, function = job["reward"]["function"].rpartition(":")
    score = runpy.run_path(file)[function]
    rows: list[dict[str, float]] = []

    def rewards(completions: list[Any], label: list[str], **_: object) -> list[Any]:
        texts = [each if isinstance(each, str) else each[-1]["content"] for each in completions]
        scores = [
            score(SimpleNamespace(response=text, label=each)) for text, each in zip(texts, label, strict=True)
        ]
        rows.append({"reward/mean": sum(scores) / len(scores)})
        return scores

    class Clock(TrainerCallback):
        def on_step_end(self, *_: object, **__: object) -> None:
            rows[-1]["t"] = time.time()

    GRPOTrainer(
        model=baton.load_model(job["model"]["path"], seed=job["seed"]),
        processing_class=AutoTokenizer.from_pretrained(job["model"]["path"]),
        args=settings(job),
        train_dataset=prompts_as_trained(job),
        reward_funcs=rewards,
        callbacks=[Clock()],
    ).train()
    (run_dir / "peer.json").write_text(json.dumps(rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
