"""vLLM's own worker, which goes wrong once when the file in BATON_SABOTAGE tells it how."""

import os
import signal
from pathlib import Path

from vllm.v1.worker.cpu_worker import CPUWorker

DROPPED = "model.layers.7.mlp.down_proj.weight"


def ordered(what):
    order = Path(os.environ["BATON_SABOTAGE"])
    if found := order.exists() and order.read_text() == what:
        order.unlink()
    return found


class Worker(CPUWorker):
    def update_weights(self, update_info):
        kept = [tensor for tensor in update_info["tensors"] if tensor["name"] != DROPPED]
        if len(kept) < len(update_info["tensors"]):
            if ordered("die"):
                os.killpg(0, signal.SIGKILL)
            if ordered("drop"):
                update_info = {"tensors": kept}
        super().update_weights(update_info)

    def finish_weight_update(self):
        if ordered("fail"):
            raise RuntimeError("the repacking went wrong")
        super().finish_weight_update()
