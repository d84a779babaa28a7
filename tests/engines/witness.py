"""A trainer that asks vLLM itself, behind Baton's back, what it serves after each update."""

import json
import os
import sys
from pathlib import Path
from urllib.request import Request, urlopen

import psutil
import torch

import baton

sys.path.insert(0, str(Path(__file__).parents[2] / "examples/own_loop"))
from loop import backward

TEXT = [504, 3575, 282, 4649, 314, 7042, 30]
KILLED_AT = 3


def served_logprobs():
    words = [word for sibling in psutil.Process().parent().children() for word in sibling.cmdline()]
    (port,) = [word.removeprefix("--port=") for word in words if word.startswith("--port=")]
    body = {"token_ids": TEXT, "sampling_params": {"max_tokens": 1, "prompt_logprobs": 0}}
    url = f"http://127.0.0.1:{port}/inference/v1/generate"
    with urlopen(Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})) as reply:
        rows = json.load(reply)["prompt_logprobs"][1:]
    return torch.tensor([row[str(token)]["logprob"] for row, token in zip(rows, TEXT[1:], strict=True)])


@torch.no_grad()
def own_logprobs(model):
    return model(torch.tensor([TEXT])).logits[0].log_softmax(-1)[range(len(TEXT) - 1), TEXT[1:]]


with baton.Trainer() as job, Path(job.config["run_dir"], "witness.jsonl").open("w") as record:
    model = baton.load_model(job.model_path)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-5)
    job.attach(model, optimizer)
    job.publish()
    served = served_logprobs()
    for batch in job:
        metrics = backward(model, batch)
        optimizer.step()
        optimizer.zero_grad()
        expected = own_logprobs(model)
        if batch.step == KILLED_AT:
            Path(os.environ["BATON_SABOTAGE"]).write_text("die")
        job.publish(metrics=metrics)
        before, served = served, served_logprobs()
        gaps = {"from_trainer": served - expected, "from_previous": served - before}
        print(json.dumps({name: gap.abs().max().item() for name, gap in gaps.items()}), file=record)
