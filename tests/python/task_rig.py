"""A real task process, with the test in the coordinator's place."""

import itertools
import json
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import psutil
import zmq

from baton import _messages as wire
from baton._wire import Envelope, decode, encode

MODEL = Path(__file__).parents[2] / "configs/quickstart/model"
EOS, UNK = 14, 15


class TaskProcess:
    def __init__(self):
        self._router = zmq.Context.instance().socket(zmq.ROUTER)
        self._router.linger, self._router.rcvtimeo, self._router.hwm = 0, 120_000, 0
        port = self._router.bind_to_random_port("tcp://127.0.0.1")
        self.process = subprocess.Popen([sys.executable, "-m", "baton._task", f"tcp://127.0.0.1:{port}"])
        self._ids = itertools.count(1)
        self.replies, self.notices = {}, []
        self._peer, *frames = self._router.recv_multipart()
        hello = decode(frames)
        assert hello.body == wire.Hello("task", 0)
        self._post(Envelope("test", wire.Ok(), reply_to=hello.id))

    def close(self):
        self.process.kill()
        self.process.wait()
        self._router.close()

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def send(self, body):
        self._post(Envelope("test", body, id=(number := next(self._ids))))
        return number

    def reply(self, number):
        while number not in self.replies:
            envelope = decode(self._router.recv_multipart()[1:])
            if envelope.reply_to is None:
                self.notices.append(envelope.body)
            else:
                assert envelope.reply_to not in self.replies
                self.replies[envelope.reply_to] = envelope.body
        return self.replies[number]

    def ask(self, body):
        return self.reply(self.send(body))

    def _post(self, envelope):
        self._router.send_multipart([self._peer, *encode(envelope)])


class Rig:
    """A job in a folder of its own, for a test to change before it prepares the shared process with it."""

    def __init__(self, process, folder):
        self.folder, self.process = folder, process
        self.send, self.reply, self.ask = process.send, process.reply, process.ask
        self.rows({"prompt": "31=", "label": "13"})
        self.job = {
            "seed": 0,
            "model": {"path": str(MODEL), "dtype": "bfloat16", "train_path": None},
            "data": {"path": str(folder / "prompts.jsonl"), "prompt_key": "prompt", "label_key": "label"}
            | {"chat": False, "shuffle": False},
            "reward": {"function": self.function("score"), "functions": [], "style": "auto"}
            | {"options": None, "processes": 1, "concurrency": 256, "timeout": 100},
            "rollout": {"max_new_tokens": 8, "samples_per_prompt": 4, "temperature": 1.0}
            | {"function": None, "filter": None, "oversample": None, "timeout": 100},
            "schedule": {"steps": 9, "max_staleness": 0},
            "eval": {"sets": [], "temperature": None},
            "cluster": {"device": "cpu"},
            "trainer": {"reference_model": None, "sharding": "replicated"},
            "engine": {"kind": "torch", "parallel": {"ranks": 1}},
        }

    def function(self, name):
        return f"{self.folder}/rewards.py:{name}"

    def rows(self, *rows):
        (self.folder / "prompts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def use_chat_template(self, template):
        model = shutil.copytree(MODEL, self.folder / "model")
        (model / "chat_template.jinja").write_text(template)
        self.job["model"]["path"] = str(model)

    def try_to_prepare(self, source, **reward):
        """`source` has `note(value)`, which `notes` reads, and `HERE`, the folder."""
        header = (
            "import asyncio, os, signal, sys, time; from pathlib import Path; HERE = Path(__file__).parent; "
        )
        header += "note = lambda value: print(ascii(value), file=(HERE / 'notes').open('a', 1))\n"
        (self.folder / "rewards.py").write_text(header + textwrap.dedent(source).lstrip("\n"))
        self.job["reward"] |= reward
        return self.ask(wire.Prepare(self.job))

    def prepare(self, source, **reward):
        prepared = self.try_to_prepare(source, **reward)
        assert isinstance(prepared, wire.Prepared), prepared

    def refusal(self, key, source, **reward):
        error = self.try_to_prepare(source, **reward)
        assert (error.code, error.key) == ("bad_input", key), error
        return error.message

    def notes(self):
        file = self.folder / "notes"
        return file.read_text().splitlines() if file.exists() else []

    def score(self, *responses, row=0, **fields):
        return self.ask(wire.Score(group(*responses, row=row), **fields))


def sample(response, id=0, row=0, finish="length", versions=None):
    """The quickstart's digits are their own token ids."""
    tokens = np.array([int(token) for token in response], np.int32)
    versions = np.array(versions or [0] * len(tokens), np.int32)
    prompt = np.array([3, 1, 10], np.int32)
    return wire.Sample(id, row, 0, prompt, tokens, np.zeros(len(tokens), np.float32), versions, finish)


def group(*responses, first_id=0, row=0):
    return [sample(response, first_id + index, row) for index, response in enumerate(responses)]
