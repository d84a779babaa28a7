"""A run's saved samples, as the batches that its trainer received."""

import codecs
import os
from collections.abc import Iterator
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np
import torch
from msgspec import DecodeError, Struct, json

from baton import _messages as wire
from baton._batch import Batch
from baton._task.saved_samples import SavedSample


class _Event(Struct):
    event: str
    step: int | None = None
    version: int | None = None
    action: str | None = None


def replay(
    run_dir: str | os.PathLike[str],
    *,
    first_step: int = 1,
    last_step: int | None = None,
    rank: int = 0,
    ranks: int = 1,
    device: torch.device | str = "cpu",
) -> Iterator[Batch]:
    """Each step's groups, dealt in turn among `ranks`, by default up to the last step that the run committed.

    Raises ValueError at once if a step's file is missing, and for a damaged one when its turn comes.
    """
    folder = Path(run_dir)
    if not 0 <= rank < ranks:
        raise ValueError(f"there is no rank {rank} among {ranks} ranks")
    committed = _last_committed_step(folder)
    last_step = committed if last_step is None else last_step
    if not 1 <= first_step <= last_step <= committed:
        raise ValueError(f"cannot replay steps {first_step} to {last_step}: {folder} has 1 to {committed}")
    files = {step: folder / "samples" / f"step-{step}.jsonl" for step in range(first_step, last_step + 1)}
    if missing := next((file for file in files.values() if not file.is_file()), None):
        raise ValueError(f"{missing} is missing; a run writes it unless rollout.save_samples is false")
    return (
        Batch._from_message(_share(_read_step(file, step), rank, ranks), device)
        for step, file in files.items()
    )


def _last_committed_step(folder: Path) -> int:
    """Later files are from before a rollback, or of a step that was never trained."""
    file, step = folder / "events.jsonl", None
    for number, line in _numbered_lines(file):
        try:
            event = json.decode(line, type=_Event)
        except (DecodeError, UnicodeDecodeError) as error:
            # A run that is going on, or was killed, may have written half of its last line.
            if not line.endswith(b"\n"):
                break
            raise ValueError(f"{file}:{number} is damaged: {error}") from error
        if event.event == "step":
            step = event.step
        elif event.event == "start" or event.action == "roll_back":
            step = event.version
    if not step:
        raise ValueError(f"{file} records no step, so there is nothing to replay")
    return step


def _read_step(file: Path, step: int) -> list[SavedSample]:
    samples = []
    for number, line in _numbered_lines(file):
        try:
            samples.append(json.decode(line, type=SavedSample))
        except (DecodeError, UnicodeDecodeError) as error:
            raise ValueError(f"{file}:{number} is damaged: {error}") from error
        if flaw := _flaw_in(samples[-1], step):
            raise ValueError(f"{file}:{number} is damaged: {flaw}")
    if not samples:
        raise ValueError(f"{file} is damaged: it is empty")
    if len(samples) != (written := samples[0].samples_in_file):
        raise ValueError(f"{file} is damaged: it has {len(samples)} samples, and {written} were written")
    if any(sample.group > after.group for sample, after in pairwise(samples)):
        raise ValueError(f"{file} is damaged: its groups are out of order")
    return samples


def _flaw_in(sample: SavedSample, step: int) -> str | None:
    if sample.step != step:
        return f"the sample is of step {sample.step}"
    if not len(sample.response_tokens) == len(sample.logprobs) == len(sample.versions):
        return "the response does not have one log-probability and one version for each token"
    if (sample.reward is None) == (sample.outcome == "scored"):
        return f"the outcome is '{sample.outcome}' and the reward is {json.encode(sample.reward).decode()}"
    if not sample.prompt_tokens:
        return "the prompt has no tokens"
    if not all(0 <= token < 2**31 for token in (*sample.prompt_tokens, *sample.response_tokens)):
        return "a token id is out of range"
    if not all(wire.NOT_SAMPLED <= version < step for version in sample.versions):
        return f"a version is outside -1 to {step - 1}"
    return None


def _numbered_lines(file: Path) -> Iterator[tuple[int, bytes]]:
    try:
        with file.open("rb") as stream:
            for number, line in enumerate(stream, 1):
                if (content := line.removeprefix(codecs.BOM_UTF8)).strip():
                    yield number, content
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror}") from error


def _share(samples: list[SavedSample], rank: int, ranks: int) -> wire.Batch:
    scored = [(sample, sample.reward) for sample in samples if sample.reward is not None]
    groups = [list(members) for _, members in groupby(scored, lambda pair: pair[0].group)]
    own = [
        wire.Group([_on_the_wire(sample) for sample, _ in group], [reward for _, reward in group])
        for group in groups[rank::ranks]
    ]
    return wire.Batch(samples[0].step, own, samples[0].temperature, "scaled_logits")


def _on_the_wire(sample: SavedSample) -> wire.Sample:
    return wire.Sample(
        id=sample.id,
        row=sample.row,
        seed=0,
        prompt=np.array(sample.prompt_tokens, np.int32),
        response=np.array(sample.response_tokens, np.int32),
        logprobs=np.array(sample.logprobs, np.float32),
        versions=np.array(sample.versions, np.int32),
        finish=sample.finish,
    )
