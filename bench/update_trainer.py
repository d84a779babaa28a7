"""The trainer of the update benchmark. Each round times the peer, the floor and Baton, one after another."""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch
from transformers import AutoConfig, AutoModelForCausalLM
from update_peers import BucketsOverIpc, PersistentSharedBuffer, PlainCopy

import baton


def seconds(action: Callable[[], None]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def main() -> None:
    with baton.Trainer() as job:
        with job.device:
            config = AutoConfig.from_pretrained(job.model_path)
            model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        tensors = [parameter.detach() for parameter in model.parameters()]
        peer = (BucketsOverIpc if job.device.type == "cuda" else PersistentSharedBuffer)(tensors)
        floor = PlainCopy(sum(tensor.nbytes for tensor in tensors), job.device)
        job.attach(model)
        job.publish()
        rounds = []
        for batch in job:
            for tensor in tensors:
                tensor.view(-1)[-1] = batch.step / 64
            # Publishing comes last, as the engine starts to generate when it returns.
            theirs, plain = seconds(peer.update), seconds(floor.copy)
            peer.check()
            rounds.append((seconds(job.publish), theirs, plain))
            if batch.step == job.config["schedule"]["steps"]:
                break
        # The first round pays for everyone's first touch of memory.
        ours, theirs, plain = (median(times) for times in zip(*rounds[1:], strict=True))
        row = {"baton_s": ours, "floor_s": plain, "peer": peer.name, "peer_s": theirs}
        Path(sys.argv[1]).write_text(json.dumps(row))
        os._exit(0)


if __name__ == "__main__":
    main()
