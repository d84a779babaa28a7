"""TRL's GRPOTrainer takes its rollouts from `baton serve`, and publishes to it after each step."""

import json
import os
from pathlib import Path

# TRL reports each trainer that is made to Hugging Face, unless this is set before it is imported.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

from datasets import Dataset
from transformers import AutoTokenizer, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

import baton


def right_digits(completions, label, **_):
    return [
        sum(given == wanted for given, wanted in zip(answer, digits, strict=False)) / len(digits)
        for answer, digits in zip(completions, label, strict=True)
    ]


class Publish(TrainerCallback):
    def __init__(self, engines):
        self.engines = engines

    def on_train_begin(self, args, state, control, model, **_):
        self.engines.publish(model)

    on_step_end = on_train_begin


def rollouts_from(engines):
    def rollout(prompts, trainer):
        # TRL has already repeated each prompt num_generations times.
        completions = engines.generate(trainer.processing_class(prompts)["input_ids"])
        return {
            "prompt_ids": [each.prompt for each in completions],
            "completion_ids": [each.tokens for each in completions],
            "logprobs": [each.logprobs for each in completions],
        }

    return rollout


def settings(job, device):
    rollout = job["rollout"]
    return GRPOConfig(
        output_dir=str(Path(job["run_dir"]) / "trl"),
        seed=job["seed"],
        max_steps=job["schedule"]["steps"],
        per_device_train_batch_size=rollout["prompts"] * rollout["samples_per_prompt"],
        num_generations=rollout["samples_per_prompt"],
        max_completion_length=rollout["max_new_tokens"],
        temperature=rollout["temperature"],
        learning_rate=3e-4,
        lr_scheduler_type="constant",
        adam_beta1=0.5,
        use_cpu=device.type == "cpu",
        bf16=False,
        gradient_checkpointing=False,
        logging_steps=1,
        disable_tqdm=True,
        save_strategy="no",
        report_to="none",
    )


def main():
    with baton.Client() as engines:
        job = engines.config
        rows = [json.loads(line) for line in Path(job["data"]["path"]).read_text().splitlines()]
        trainer = GRPOTrainer(
            model=baton.load_model(engines.model_path, seed=job["seed"]),
            processing_class=AutoTokenizer.from_pretrained(engines.model_path),
            args=settings(job, engines.device),
            train_dataset=Dataset.from_list(rows),
            reward_funcs=right_digits,
            rollout_func=rollouts_from(engines),
            callbacks=[Publish(engines)],
        )
        trainer.train()
        trainer.save_model()
        trainer.save_state()
        rewards = [row["reward"] for row in trainer.state.log_history if "reward" in row]
        first, last = (sum(part) / len(part) for part in (rewards[:10], rewards[-10:]))
        print(f"mean reward: {first:.3f} in the first 10 steps, and {last:.3f} in the last 10")


if __name__ == "__main__":
    main()
