"""The trainer of the delta benchmark. It learns to predict English text, and ignores the job's samples."""

import json
import os
import sys
from pathlib import Path
from pydoc_data.topics import topics

import psutil  # type: ignore[import-untyped]
import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer
from update_peers import PlainCopy
from update_trainer import seconds

import baton
from baton._native import WorkerMemory

LEARNING_RATE = 1e-6
BATCH_SHAPE = 2, 64
ARENA_ALIGNMENT = 256


def served(parameters: list[Tensor]) -> list[Tensor]:
    return [parameter.detach().bfloat16().view(torch.int16).flatten() for parameter in parameters]


@torch.no_grad()
def spread(parameters: list[Tensor]) -> None:
    """After a long run, a master lies anywhere among the FP32 values that round to the one that is served."""
    for parameter in parameters:
        offsets = torch.randint(-0x7FFF, 0x8000, parameter.shape, dtype=torch.int32)
        parameter.view(torch.int32).add_(offsets * (parameter != 0))


def engine_memory(keeper: int) -> WorkerMemory:
    (arguments,) = (
        child.cmdline() for child in psutil.Process(keeper).children() if "--folder" in child.cmdline()
    )
    return WorkerMemory(f"{arguments[arguments.index('--folder') + 1]}/memory-0", "arena", "cpu")


def holds(arena: Tensor, tensors: list[Tensor]) -> bool:
    start = 0
    for tensor in tensors:
        if not torch.equal(arena[start : start + tensor.nbytes].view(torch.int16), tensor):
            return False
        start += -(-tensor.nbytes // ARENA_ALIGNMENT) * ARENA_ALIGNMENT
    return True


def main() -> None:
    order = json.loads(sys.argv[1])
    torch.manual_seed(0)
    with baton.Trainer() as job:
        model = AutoModelForCausalLM.from_pretrained(job.model_path, dtype=torch.float32)
        parameters: list[Tensor] = list(model.parameters())
        if order["spread"]:
            spread(parameters)
        optimizer = torch.optim.Adam(parameters, LEARNING_RATE, fused=True)
        # Python's language reference, which every installation has.
        tokenizer = AutoTokenizer.from_pretrained(job.model_path)
        words = " ".join(topics[name] for name in ("execmodel", "objects", "exceptions")).split()
        texts = torch.tensor(tokenizer(" ".join(words))["input_ids"]).split(BATCH_SHAPE[0] * BATCH_SHAPE[1])
        before = served(parameters)
        floor = PlainCopy(sum(tensor.nbytes for tensor in before), job.device)
        job.attach(model)
        job.publish()
        memory = engine_memory(order["keeper"])
        arena = memory.map()
        rows = []
        for batch in job:
            if batch.step <= order["adam_steps"]:
                tokens = texts[batch.step - 1].view(BATCH_SHAPE)
                model(tokens, labels=tokens).loss.backward()
                optimizer.step()
                optimizer.zero_grad()
            else:
                # No delta pays for a change of every sign.
                for parameter in parameters:
                    parameter.detach().neg_()
            after = served(parameters)
            changed = sum(int((old != new).sum()) for old, new in zip(before, after, strict=True))
            before = after
            row = {"step": batch.step, "changed_share": changed / sum(map(len, after))}
            row |= {"floor_s": seconds(floor.copy), "publish_s": seconds(job.publish)}
            if not holds(arena, after):
                raise RuntimeError(f"after step {batch.step}, the engine's bits are not the trainer's")
            rows.append(row | {"bit_identical": True})
            if batch.step == job.config["schedule"]["steps"] - 1:
                Path(order["out"]).write_text(json.dumps(rows))
                os._exit(0)


if __name__ == "__main__":
    main()
