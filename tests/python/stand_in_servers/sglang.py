"""SGLang in its three dialects, traps included: a misplaced call kills it, and nothing checks an update."""

import argparse
import base64
import io
import json
import os
import pickle
import signal
import threading
from collections import namedtuple
from pathlib import Path

import torch
from safetensors.torch import load_file

from stand_in_servers.model import Model
from stand_in_servers.server import RefusalError, Server

CURRENT, OLD = "1.0.1", "0.5.15.post1"
# Each has a release, and the routes with which it restores and finalizes.
DIALECTS = {
    "session": (CURRENT, ["begin_weight_update", "end_weight_update"]),
    "post_process": (OLD, ["post_process_weights"]),
    "no_hooks": (OLD, []),
}
_OPEN_ROUTES = ("/generate", "/server_info", "/model_info", "/v1/models")
_TAGS = ("weights", "kv_cache", "cuda_graph")
_DONE = {"success": True, "message": "Success"}


def _failure(message):
    return RefusalError(400, {"success": False, "message": message})


class _BucketReader(pickle.Unpickler):
    def find_class(self, module, name):
        if module == "torch" and isinstance(getattr(torch, name), torch.dtype):
            return getattr(torch, name)
        return {
            "torch._utils._rebuild_tensor": torch._utils._rebuild_tensor,
            "torch.storage._load_from_bytes": lambda data: torch.load(io.BytesIO(data), weights_only=True),
            "sglang.srt.weight_sync.tensor_bucket.FlattenedTensorMetadata": namedtuple(
                "Metadata", "name shape dtype start end size"
            ),
        }[f"{module}.{name}"]


def _tensors_in(payload):
    bucket = _BucketReader(io.BytesIO(base64.b64decode(payload, validate=True))).load()
    data = bucket["flattened_tensor"]
    return [(at.name, data[at.start : at.end].view(at.dtype).reshape(at.shape)) for at in bucket["metadata"]]


class Sglang(Server):
    """`info` changes what it says of its settings. `hooks` lists the restores and finalizes that have run."""

    kind = "sglang"

    def __init__(self, folder, dialect="session", quantization_config=None, key=None, port=0, **info):
        super().__init__(port)
        release, routes = DIALECTS[dialect]
        for route in {route for _, others in DIALECTS.values() for route in others} - set(routes):
            setattr(self, f"post_{route}", None)
        self.info = {
            "version": release,
            "dtype": "bfloat16",
            "device": "cpu",
            "max_req_input_len": 1 << 20,
            "enable_memory_saver": True,
            "enable_weights_cpu_backup": True,
            "speculative_algorithm": None,
            "preferred_sampling_params": None,
        }
        self.info |= dict.fromkeys(["tp_size", "ep_size", "pp_size", "dp_size"], 1) | info
        self.model = Model(folder, self.info["dtype"], quantization_config)
        self.key, self.label = key, "default"
        self.hooks, self.asleep, self.cause_of_death = [], set(), None
        self.in_session = False
        self.running = threading.Event()
        self.running.set()
        self._is_old = release == OLD
        method = (quantization_config or {}).get("quant_method")
        self._repacks = self._is_repacked = method == "compressed-tensors"
        self._needs_hooks = method != "fp8"
        config = json.loads((Path(folder) / "config.json").read_text())
        self._vocabulary, end = config["vocab_size"], config.get("eos_token_id")
        self._end_tokens = [] if end is None else [end]
        self._aborts, self._requests = 0, []

    def check_access(self, path, headers):
        route = getattr(self, "post" + path.replace("/", "_"), None)
        if self._is_old or route is None or path in _OPEN_ROUTES:
            return
        if not self.key:
            raise RefusalError(403, {"error": "This endpoint requires admin API key"})
        if headers["Authorization"] != f"Bearer {self.key}":
            raise RefusalError(401, {"error": "Unauthorized"})

    def crash_if(self, condition, cause):
        if condition:
            self.cause_of_death = cause
            self.die()
            raise ConnectionAbortedError(cause)

    def get_v1_models(self, *_):
        return {"object": "list", "data": []}

    def get_server_info(self, *_):
        return dict(self.info)

    def get_model_info(self, *_):
        return {"weight_version": self.label}

    def post_abort_request(self, body, _):
        self._aborts += body["abort_all"]
        return b""

    def post_pause_generation(self, body, _):
        self._aborts += body["mode"] == "abort"
        self.running.clear()
        return {"status": "ok"}

    def post_continue_generation(self, *_):
        if not self._needs_hooks:
            self.model.finalize()
        self.running.set()
        return {"status": "ok"}

    def post_flush_cache(self, *_):
        if self._requests:
            raise RefusalError(400, b"Flush cache failed.\n")
        return b"Cache flushed.\n"

    def post_release_memory_occupation(self, body, _):
        tags = set(body.get("tags") or _TAGS) & set(_TAGS)
        self.crash_if(self._is_old and self._requests, "a release while it was not idle")
        self.crash_if(self._is_old and tags & self.asleep, "a second release")
        self.asleep |= tags
        saves = self.info["enable_memory_saver"] and not self.info["enable_weights_cpu_backup"]
        if "weights" in tags and saves:
            self.model.discard()

    def post_resume_memory_occupation(self, body, _):
        tags = set(body.get("tags") or _TAGS)
        self.crash_if(self._is_old and tags - self.asleep, "a resume of what was not released")
        self.asleep -= tags

    def post_begin_weight_update(self, *_):
        if self.in_session:
            raise _failure("a weight-update session is already open")
        self._restore()
        self.in_session = True
        return dict(_DONE)

    def post_end_weight_update(self, *_):
        if not self.in_session:
            raise _failure("no weight-update session is open")
        self._finalize()
        self.in_session = False
        return dict(_DONE)

    def post_post_process_weights(self, body, _):
        if body.get("restore_weights_before_load"):
            self._restore()
        if body.get("post_process_quantization"):
            self._finalize()
        return dict(_DONE)

    def post_update_weights_from_tensor(self, body, _):
        if not self._is_old and not self.in_session:
            raise _failure("it must run between begin and end")
        payloads = body["serialized_named_tensors"]
        self.crash_if(len(payloads) < self.info["tp_size"], "a rank without a payload")
        self.crash_if(body.get("load_format") != "flattened_bucket", "a bucket in another format")
        for payload in payloads:
            self._load(_tensors_in(payload))
        return dict(_DONE)

    def post_update_weights_from_disk(self, body, _):
        files = list(Path(body["model_path"]).glob("*.safetensors"))
        if not files or body.get("load_format") != "safetensors":
            raise _failure("Failed to get weights iterator")
        for file in files:
            self._load(load_file(file).items())
        self._finalize()
        return dict(_DONE)

    def post_update_weight_version(self, body, _):
        self.label = body["new_version"]
        return dict(_DONE)

    def post_generate(self, body, _):
        self.running.wait()
        aborts = self._aborts
        self.crash_if(self.asleep, "a request while its memory was released")
        self.crash_if(max(body["input_ids"]) >= self._vocabulary, "a token outside the vocabulary")
        self._requests.append(body)
        try:
            meta = self._score(body) if "token_ids_logprob" in body else self._sample(body, aborts)
        finally:
            self._requests.remove(body)
        return {"meta_info": meta | {"weight_version": self.label}}

    def _sample(self, body, aborts):
        settings = body["sampling_params"]
        tokens, logprobs, reason = self.model.sample(
            body["input_ids"],
            settings["max_new_tokens"],
            settings["temperature"],
            [] if settings["ignore_eos"] else settings["stop_token_ids"] + self._end_tokens,
            settings["sampling_seed"],
            is_aborted=lambda: self._aborts != aborts,
        )
        meta = {"finish_reason": {"type": reason} | ({"matched": tokens[-1]} if reason == "stop" else {})}
        entries = [[value, token, None] for value, token in zip(logprobs, tokens, strict=True)]
        return meta | ({"output_token_logprobs": entries} if entries else {})

    def _score(self, body):
        rows = [
            [[row[token], token, None] for token in body["token_ids_logprob"]]
            for row in self.model.logprobs(body["input_ids"]).tolist()
        ]
        return {"input_token_ids_logprobs": [None, *rows[:-1]], "output_token_ids_logprobs": rows[-1:]}

    def _load(self, tensors):
        self.crash_if("weights" in self.asleep, "a load into released memory")
        self.crash_if(self._is_repacked, "a load into repacked weights")
        self.model.load(tensors)

    def _restore(self):
        self.crash_if("weights" in self.asleep, "a restore of released memory")
        self.hooks.append("restore")
        self._is_repacked = False

    def _finalize(self):
        self.crash_if(self._is_repacked, "a second repack")
        self.hooks.append("finalize")
        self._is_repacked = self._repacks
        self.model.finalize()


class _Launched(Sglang):
    def check_access(self, path, headers):
        print("call:", path, flush=True)
        super().check_access(path, headers)

    def die(self):
        print(f"Scheduler hit an exception:\nRuntimeError: {self.cause_of_death}", flush=True)
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for flag in "--model-path", "--dtype", "--json-model-override-args", "--dialect":
        parser.add_argument(flag)
    for flag in "--port", "--tp-size", "--ep-size", "--context-length":
        parser.add_argument(flag, type=int)
    given, others = parser.parse_known_args()
    _Launched(
        given.model_path,
        given.dialect,
        json.loads(given.json_model_override_args)["quantization_config"],
        os.environ.get("SGLANG_ADMIN_API_KEY"),
        given.port,
        dtype=given.dtype,
        tp_size=given.tp_size,
        ep_size=given.ep_size,
        max_req_input_len=given.context_length - 6,
        enable_memory_saver="--enable-memory-saver" in others,
    ).serve_forever()
