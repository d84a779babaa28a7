"""vLLM 0.32 with Baton's plug-in, traps included: the last wake resumes, and finish checks nothing."""

import argparse
import json
import threading
from math import prod

import torch

from baton._native import WorkerMemory
from stand_in_servers.model import Model
from stand_in_servers.server import RefusalError, Server


def _error(status, message):
    return RefusalError(status, {"error": {"message": message, "code": status}})


class Vllm(Server):
    kind = "vllm"
    release = "0.32.0"

    def __init__(self, folder, dtype="bfloat16", quantization_config=None, ranks=1, port=0):
        super().__init__(port)
        self.model = Model(folder, dtype, quantization_config)
        self.running = threading.Event()
        self.running.set()
        self.asleep = set()
        self.updating = False
        self.label = "default"
        self._ranks = ranks
        self._aborts = 0
        self._received = set()

    def get_health(self, *_):
        return b""

    def get_version(self, *_):
        return {"version": self.release}

    def post_pause(self, *_):
        self._aborts += 1
        self.running.clear()
        return {"status": "paused"}

    def post_resume(self, *_):
        self.running.set()
        return {"status": "resumed"}

    def post_abort_requests(self, *_):
        self._aborts += 1
        return {"status": "aborted"}

    def post_reset_prefix_cache(self, *_):
        return {"success": True}

    def post_release_kv_cache_memory(self, *_):
        raise _error(500, "Selective discard is not supported on CPU.")

    def post_sleep(self, _, query):
        self.post_pause()
        if query["level"] == "2" and "weights" not in self.asleep:
            self.model.discard()
        self.asleep = {"weights", "kv_cache"}
        return {"status": "sleeping"}

    def post_wake_up(self, _, query):
        self.asleep.discard(query["tags"])
        if not self.asleep:
            self.running.set()
        return {"status": "sleeping" if self.asleep else "awake"}

    def post_init_weight_transfer_engine(self, body, _):
        self._expected = body["init_info"]["names"]
        self._buffer = WorkerMemory(body["init_info"]["memory_socket"], "window", "cpu").map()
        return {"message": "initialized"}

    def post_start_weight_update(self, *_):
        if self.updating or "weights" in self.asleep:
            raise _error(500, "an update is active, or the weights are asleep")
        self.updating, self._received = True, set()
        return {"message": "started"}

    def post_update_weights(self, body, _):
        if not self.updating:
            raise _error(500, "no update is active")
        tensors = dict(self._view(**tensor) for tensor in body["update_info"]["tensors"])
        self.model.load(tensors.items())
        self._received |= tensors.keys()
        return {"message": "updated"}

    def post_finish_weight_update(self, body, _):
        if not self.updating:
            raise _error(500, "no update is active")
        self.model.finalize()
        self.updating, self.label = False, body["weight_version"]
        return {"message": "finished"}

    def post_collective_rpc(self, body, _):
        complaints = []
        if body["method"] == "baton_close_update":
            self.updating = False
        elif body["method"] == "baton_audit" and self.updating:
            complaints = ["the update was not finished"]
        elif body["method"] == "baton_audit":
            complaints = [f"{name} did not arrive" for name in self._expected if name not in self._received]
        return {"results": [complaints] * self._ranks}

    def post_inference_v1_generate(self, body, _):
        aborts, settings = self._admit(), body["sampling_params"]
        tokens, logprobs, reason = self.model.sample(
            body["token_ids"],
            *(settings[key] for key in ("max_tokens", "temperature", "stop_token_ids", "seed")),
            is_aborted=lambda: self._aborts != aborts,
        )
        choice = {
            "token_ids": tokens,
            "logprobs": {"content": [{"logprob": value} for value in logprobs]},
            "finish_reason": reason,
            "weight_versions": [{"version": self.label, "start": 0, "end": len(tokens)}],
        }
        return {"choices": [choice]}

    def post_v1_completions(self, body, _):
        self._admit()
        rows = self.model.logprobs(body["prompt"][-1])
        tops = [
            {f"token_id:{token}": rows[len(prompt) - 1, token].item() for token in body["logprob_token_ids"]}
            for prompt in body["prompt"]
        ]
        return {"choices": [{"logprobs": {"top_logprobs": [top]}} for top in tops]}

    def _admit(self):
        aborts = self._aborts
        if not self.running.is_set():
            raise _error(503, "paused")
        return aborts

    def _view(self, name, dtype, shape, offset):
        element = getattr(torch, dtype)
        return name, self._buffer[offset : offset + prod(shape) * element.itemsize].view(element).view(shape)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for flag in "--model", "--dtype", "--port", "--hf-overrides", "--tensor-parallel-size":
        parser.add_argument(flag)
    given, others = parser.parse_known_args()
    print("other arguments:", *others)
    config = json.loads(given.hf_overrides)["quantization_config"]
    Vllm(given.model, given.dtype, config, int(given.tensor_parallel_size), int(given.port)).serve_forever()
