"""python client.py ENDPOINT TOKEN...

Publishes the job's own model to `baton serve` on one CPU slot, and prints what follows the tokens as JSON.
It imports nothing from Baton: all that it knows is in docs/protocol.md.
"""

import json
import mmap
import secrets
import socket
import sys

import numpy as np
import torch
import zmq
from transformers import AutoModelForCausalLM

PATIENCE_SECONDS = 600


class Connection:
    def __init__(self, endpoint):
        self.socket = zmq.Context.instance().socket(zmq.DEALER)
        self.socket.linger = 0
        self.socket.connect(endpoint)
        self.incarnation = secrets.token_hex(8)
        self.last_id = 0

    def send(self, kind, body, **address):
        frames = []

        def to_frame(array):
            frames.append(array.tobytes())
            return {"frame": len(frames), "dtype": array.dtype.name}

        header = {"protocol": 1, "incarnation": self.incarnation, "type": kind, "body": body, **address}
        text = json.dumps(header, default=to_frame)
        self.socket.send_multipart([text.encode(), *frames])

    def receive(self):
        frames = self.socket.recv_multipart()

        def from_frame(value):
            is_array = value.keys() == {"frame", "dtype"}
            return np.frombuffer(frames[value["frame"]], value["dtype"]) if is_array else value

        return json.loads(frames[0], object_hook=from_frame)

    def call(self, kind, body, meanwhile=None):
        """Returns the reply's body. `meanwhile` is a Publisher, whose worker is served until then."""
        self.last_id += 1
        self.send(kind, body, id=self.last_id)
        sockets = [self.socket, meanwhile.worker.socket] if meanwhile else [self.socket]
        while readable := zmq.select(sockets, [], [], PATIENCE_SECONDS)[0]:
            if self.socket not in readable:
                meanwhile.serve_one()
            elif (reply := self.receive())["type"] == "error":
                sys.exit(f"{kind}: {reply['body']['code']}: {reply['body']['message']}")
            else:
                return reply["body"]
        sys.exit(f"{kind}: no reply came")


def splitmix(seed, index):
    x = np.uint64(seed) + (index + 1) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> 27)) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> 31)


def digest(data, key, position):
    p = np.arange(position, position + len(data), dtype=np.uint64)
    value = data.astype(np.uint64) << (8 * (p % 4))
    word_factor = splitmix(0, p % 4096 // 4) & 0xFFFFFFFF | 1
    block_factor = splitmix(key, p // 4096) | 1
    return int((value * word_factor * block_factor).sum())


class Publisher:
    def __init__(self, worker, model, probe):
        self.worker, self.model, self.probe = worker, model, probe
        # Tied weights are listed once.
        self.tensors = dict(model.named_parameters()) | {
            name: buffer for name, buffer in model.named_buffers() if name in model.state_dict()
        }
        self.bytes = [each.detach().flatten().view(torch.uint8).numpy() for each in self.tensors.values()]
        self.staging = None

    def serve_one(self):
        request = self.worker.receive()
        serve, kind = {"offer_weights": (self.offer, "offer"), "fill": (self.fill, "filled")}[request["type"]]
        self.worker.send(kind, serve(request["body"]), reply_to=request["id"])

    def offer(self, request):
        if self.staging is None:
            with socket.socket(socket.AF_UNIX) as memory:
                memory.connect(request["memory_socket"])
                memory.sendall(b"staging\n")
                size, (descriptor,), _, _ = socket.recv_fds(memory, 8, 1)
            self.staging = np.frombuffer(mmap.mmap(descriptor, int.from_bytes(size, "little")), np.uint8)
        listed = [
            {"name": name, "dtype": str(tensor.dtype).removeprefix("torch."), "shape": list(tensor.shape)}
            for name, tensor in self.tensors.items()
        ]
        return {"revision": 1, "tensors": listed, "probe": self.probe and self.logprobs(**self.probe)}

    def logprobs(self, tokens, candidates):
        with torch.no_grad():
            logits = self.model(torch.tensor([tokens.tolist()])).logits[0]
        return logits.float().log_softmax(-1)[:, candidates.tolist()].numpy()

    def fill(self, request):
        digests = []
        for tensor, offset, length, to, key, position in request["pieces"].reshape(-1, 6).tolist():
            piece = self.bytes[tensor][offset : offset + length]
            self.staging[to : to + length] = piece
            if request.get("digest"):
                digests.append(digest(piece, key, position))
        return {"digests": np.array(digests, np.uint64)}


def main(endpoint, prompt):
    service = Connection(endpoint)
    hello = {"role": "trainer", "index": 0}
    welcome = service.call("hello", hello)
    if (welcome["ranks"], welcome["device"]) != (1, "cpu"):
        sys.exit("this client is one trainer rank on a CPU slot")
    worker = Connection(welcome["worker"])
    worker.call("hello", hello)

    dtype = welcome["job"]["model"]["dtype"]
    model = AutoModelForCausalLM.from_pretrained(welcome["model_folder"], dtype=dtype)
    version = {"version": welcome["version"]}
    service.call("pause_generation", version)
    updated = service.call("update_weights", version, Publisher(worker, model, welcome.get("probe")))
    service.call("continue_generation", version)

    sample = {
        "id": 0,
        "row": 0,
        "seed": 1,
        "prompt": np.array(prompt, np.int32),
        "response": np.empty(0, np.int32),
        "logprobs": np.empty(0, np.float32),
        "versions": np.empty(0, np.int32),
        "finish": "unfinished",
    }
    sampling = {key: welcome["job"]["rollout"][key] for key in ("max_new_tokens", "temperature", "top_p")}
    sampling["stop_tokens"] = welcome["stop_tokens"]
    (answer,) = service.call("generate", {"samples": [sample], "sampling": sampling})["samples"]
    service.call("leave", {})
    arrays = {key: answer[key].tolist() for key in ("response", "logprobs", "versions")}
    print(json.dumps({"digest": updated.get("digest"), **arrays}))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(sys.argv[1], [int(token) for token in sys.argv[2:]])
