"""The trainer of the update benchmark. Each round times the peer, the floor and Baton, one after another."""

import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from jobs import peak_memory_mb
from made_up import as_in_a_checkpoint, build_model
from update_peers import BucketsOverIpc, Peer, PersistentSharedBuffer, PlainCopy

import baton

# OpenMP's threads spin for a while after the peer's work, on the cores that the next to be timed needs.
SETTLE_S = 0.05


def seconds(action: Callable[[], None]) -> float:
    time.sleep(SETTLE_S)
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def main(out: str, peer: str | None, shared: bool) -> None:
    with baton.Trainer() as job:
        model = build_model(job.model_path, job.device)
        if shared:
            model.share_memory()
        named = as_in_a_checkpoint(model)
        tensors, parameters = list(named.values()), dict(model.named_parameters())
        other: Peer | None = None
        if peer is not None:
            on_gpu = job.device.type == "cuda"
            other = (
                BucketsOverIpc(tensors, parameters)
                if on_gpu
                else PersistentSharedBuffer(tensors, parameters, peer)
            )
        size = sum(tensor.nbytes for tensor in tensors)
        floor = PlainCopy(size, job.device)
        if len(named) == len(parameters):
            job.attach(model)
            publish = partial(job.publish)
        else:
            publish = partial(job.publish, named)
        publish()
        rounds = []
        for batch in job:
            for parameter in parameters.values():
                parameter.detach().view(-1)[-1] = batch.step / 64
            theirs = None if other is None else seconds(other.update)
            if other is not None:
                other.check()
            # Publishing comes last, as the engine starts to generate when it returns.
            rounds.append((theirs, seconds(floor.copy), seconds(publish)))
            if batch.step == job.config["schedule"]["steps"]:
                break
        # The first round pays for everyone's first touch of memory.
        times = dict(zip(["peer_s", "floor_s", "baton_s"], zip(*rounds[1:], strict=True), strict=True))
        sizes = {"gb": size / 1e9, "tensors": len(tensors), "worker_mb": peak_memory_mb(os.getppid())}
        Path(out).write_text(json.dumps(times | sizes | {"peer": other and other.name}))
        os._exit(0)


if __name__ == "__main__":
    torch.manual_seed(0)
    main(**json.loads(sys.argv[1]))
