"""Trained tokens per second on long-tailed answers: the synchronous schedule, then partial rollouts."""

import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import countdown
from jobs import finish_quickstart, largest_lag, read_rows, read_steps

MAX_STALENESS = 8
SHORT, LONG, ONE_IN = 8, 400, 32
PROMPTS, SAMPLES = 64, 2
# The first steps get the short answers of a pipeline that is still filling, which would flatter it.
UNTIMED_STEPS, TIMED_STEPS = MAX_STALENESS + 1, 40
LENGTHS = [LONG if row % ONE_IN == 0 else SHORT for row in range(PROMPTS * (UNTIMED_STEPS + TIMED_STEPS))]


@dataclass(frozen=True)
class Timed:
    """Of the steps after the untimed ones."""

    seconds: float
    generating_s: float
    training_s: float
    lengths: Counter[int]

    @property
    def tokens(self) -> int:
        return sum(self.lengths.elements())

    def shares(self) -> dict[int, float]:
        return _shares(self.lengths)


def measure(device: str, overrides: list[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        countdown.write_model(folder / "model", LONG)
        countdown.write_prompts(folder / "prompts.jsonl", LENGTHS)
        countdown.write_reward(folder / "reward.py")
        synchronous = _run(folder, "synchronous", device, [*overrides, "schedule.max_staleness=0"])
        partial = _run(folder, "partial", device, [f"schedule.max_staleness={MAX_STALENESS}", *overrides])
        lag = largest_lag(folder / "partial")
    # The times are for as many tokens as the data's average step has.
    step_tokens = PROMPTS * SAMPLES * sum(LENGTHS) / len(LENGTHS)
    return {
        "case": "long-tail",
        "baton_s": partial.seconds / partial.tokens * step_tokens,
        "floor_s": partial.training_s / partial.tokens * step_tokens,
        "peer": "synchronous",
        "peer_s": synchronous.seconds / synchronous.tokens * step_tokens,
        "largest_lag": lag,
        "tokens_per_s": partial.tokens / partial.seconds,
        "peer_tokens_per_s": synchronous.tokens / synchronous.seconds,
        "speedup": (partial.tokens / partial.seconds) / (synchronous.tokens / synchronous.seconds),
        "peer_generating_share": synchronous.generating_s / synchronous.seconds,
        "data_lengths": _shares(Counter(LENGTHS)),
        "trained_lengths": partial.shares(),
        "peer_trained_lengths": synchronous.shares(),
    }


def _run(folder: Path, name: str, device: str, overrides: list[str]) -> Timed:
    settings = {
        "model": {"path": str(folder / "model"), "dtype": "float32"},
        "data.path": str(folder / "prompts.jsonl"),
        "data.shuffle": True,
        "reward.function": f"{folder / 'reward.py'}:score",
        "rollout": {"prompts": PROMPTS, "samples_per_prompt": SAMPLES, "max_new_tokens": 2 * LONG},
        "schedule": {"steps": UNTIMED_STEPS + TIMED_STEPS, "checkpoint_every": None},
        "cluster": {"device": device, "devices": 2, "placement": "separate"},
        "trainer": {"learning_rate": 1e-5},
        "engine": {},
    }
    finish_quickstart(folder / name, settings, overrides)
    return _read(folder / name)


def _read(run_dir: Path) -> Timed:
    start, *steps = read_steps(run_dir)[UNTIMED_STEPS - 1 :]
    samples = [row for step in steps for row in read_rows(run_dir / f"samples/step-{step['step']}.jsonl")]
    for sample in samples:
        if (length := len(sample["response_tokens"])) != (wanted := LENGTHS[sample["row"]]):
            raise RuntimeError(f"row {sample['row']} was trained with {length} tokens, and asks for {wanted}")
    metrics = read_rows(run_dir / "metrics.jsonl")[UNTIMED_STEPS:]
    return Timed(
        seconds=steps[-1]["t"] - start["t"],
        generating_s=sum(row["time/rollout_s"] for row in metrics),
        training_s=sum(row["time/train_s"] for row in metrics),
        lengths=Counter(len(sample["response_tokens"]) for sample in samples),
    )


def _shares(lengths: Counter[int]) -> dict[int, float]:
    return {length: count / lengths.total() for length, count in sorted(lengths.items())}
