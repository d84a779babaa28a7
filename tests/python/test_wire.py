"""The wire's limits in Python, and what a stranger can do at a running job's sockets."""

import ipaddress
import json
import pickle
import random
import socket
from pathlib import Path

import numpy as np
import psutil
import pytest
import zmq
from jobs import Job, await_condition, own_trainer

from baton import _channel, _wire
from baton._channel import Channel
from baton._messages import Error, Hello, LogprobValues, Ok, Prepare
from baton._wire import Envelope, MalformedMessageError, OversizeMessageError, decode, encode

PATIENCE_MS = 120_000


def header(kind, body, request_id=1):
    return json.dumps(
        {"protocol": 1, "incarnation": "x", "id": request_id, "type": kind, "body": body}
    ).encode()


def nested(levels, rng):
    """Its strings are full of what would mislead a count of brackets."""
    text = "".join(rng.choices('[]{}"\\', k=rng.randrange(8)))
    if levels == 0:
        return text
    inner = nested(levels - 1, rng)
    return rng.choice([[text, inner], {text: inner}])


@pytest.mark.parametrize("seed", range(20))
def test_nesting_is_limited_to_48_levels_in_both_directions(seed):
    rng = random.Random(seed)
    deepest = {"a": nested(45, rng), "b": nested(45, rng)}
    assert decode(encode(Envelope("x", Prepare(deepest)))).body.job == deepest
    too_deep = {"a": nested(45, rng), "b": nested(46, rng)}
    with pytest.raises(MalformedMessageError, match="48 levels"):
        decode([header("prepare", {"job": too_deep})])
    with pytest.raises(OversizeMessageError, match=r"cannot send 'prepare'.*48 levels"):
        encode(Envelope("x", Prepare(too_deep)))


@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        (lambda: [b'{"body":' + b"[" * 10_000_000], "48 levels"),
        (lambda: [b" " * (_wire.MAX_HEADER_BYTES + 1)], "bytes of header"),
        (lambda: [header("ok", {})] + [b""] * _wire.MAX_FRAMES, "1048577 frames"),
        (lambda: [header("ok", {})] + [bytes(1 << 20)] * (16 << 10), "bytes, and the limit is 17179869184"),
        (lambda: [header("ok", {}).replace(b"x", b"\xff")], "not valid"),
        (lambda: [pickle.dumps({})], "not valid"),
    ],
)
def test_a_malformed_message_has_a_cause(frames, cause):
    with pytest.raises(MalformedMessageError, match=cause):
        decode(frames())


@pytest.fixture
def served(tmp_path):
    """Makes a channel with a handler. Returns it, and a function that sends it requests and reads a reply."""
    endpoint = "inproc://" + tmp_path.name
    channels = []
    with zmq.Context.instance().socket(zmq.ROUTER) as router:
        router.rcvtimeo = PATIENCE_MS
        router.bind(endpoint)

        def serve(handler):
            channels.append(channel := Channel(endpoint, handler))
            channel.reply(0, Ok())
            route = router.recv_multipart()[0]

            def ask(*request_ids):
                for request_id in request_ids:
                    router.send_multipart([route, header("ok", {}, request_id)])
                    channel.idle([], 60)
                    channel.poll()
                return decode(router.recv_multipart()[1:]).body

            return channel, ask

        yield serve
    for channel in channels:
        channel.close()


def test_an_oversize_request_or_reply_becomes_an_error(served, monkeypatch):
    monkeypatch.setattr(_wire, "MAX_FRAME_BYTES", 1000)
    large = LogprobValues(np.zeros(251, np.float32))
    channel, ask = served(lambda request: large)
    cause = "cannot send 'logprob_values': the message has 1004 bytes in one frame, and the limit is 1000"
    assert channel.call(large) == ask(1) == Error("failed", cause)


def test_remembered_replies_are_bounded_in_bytes(served, monkeypatch):
    monkeypatch.setattr(_channel, "_REMEMBERED_BYTES", 10_000)
    _, ask = served(lambda request: LogprobValues(np.zeros(1000 if request.id < 4 else 9000, np.float32)))
    assert [ask(request_id).values.size for request_id in (1, 2, 3, 4, 2)] == [1000, 1000, 1000, 9000, 1000]
    assert ask(1).message == "request 1 is too old to repeat"
    assert ask(4).message == "request 4 is too old to repeat"


def test_requests_are_refused_while_too_many_await_an_answer(served):
    _, ask = served(lambda request: None)
    assert ask(*range(1, 4098)) == Error("refused", "4096 requests await an answer")


class Payload:
    """Makes a file if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def listening_paths():
    accepts_connections = 0x10000
    rows = [line.split() for line in Path("/proc/net/unix").read_text().splitlines()[1:]]
    return {row[7] for row in rows if len(row) > 7 and int(row[3], 16) & accepts_connections}


def test_a_job_listens_only_locally_and_a_stranger_changes_nothing(tmp_path):
    body = """
        import pathlib, time
        job.attach(model)
        job.publish()
        for batch in job:
            pathlib.Path("training").touch()
            while not os.path.exists("go"):
                time.sleep(0.05)
            job.publish()
    """
    job = Job(tmp_path, own_trainer(tmp_path, body), "schedule.steps=2", "cluster.devices=2")
    try:
        await_condition(lambda: (tmp_path / "training").exists() or job.process.poll() is not None)
        sockets = [one for process in job.processes() for one in process.net_connections("all")]
        ports = [one.laddr for one in sockets if one.status == psutil.CONN_LISTEN]
        assert ports, "the trainer's ranks listen for each other"
        assert all(ipaddress.ip_address(address.ip).is_loopback for address in ports)
        paths = {one.laddr for one in sockets if one.family == socket.AF_UNIX} & listening_paths()
        assert all(path.startswith("/") and Path(path).parent.stat().st_mode & 0o077 == 0 for path in paths)

        payload = pickle.dumps(Payload(tmp_path / "unpickled"))
        for path in paths:
            with socket.socket(socket.AF_UNIX) as raw:
                raw.connect(path)
                raw.sendall(payload + b"\n")
        for name in "coordinator", "worker-0", "worker-1":
            (path,) = [path for path in paths if Path(path).name == name]
            with zmq.Context.instance().socket(zmq.DEALER) as stranger:
                stranger.rcvtimeo = PATIENCE_MS
                stranger.connect(f"ipc://{path}")
                for frames, code in [
                    ([payload], "malformed"),
                    ([b"", payload], "malformed"),
                    ([b"[" * 1_000_000], "malformed"),
                    ([header("leave", {})], "refused"),
                    (encode(Envelope("x", Hello("trainer", 0), id=2)), "refused"),
                    (encode(Envelope("x", Hello("worker", 99), id=3)), "refused"),
                ]:
                    stranger.send_multipart(frames)
                    assert decode(stranger.recv_multipart()).body.code == code
    finally:
        (tmp_path / "go").touch()
        job.finish()
    assert job.metric("step") == [1, 2]
    assert job.events("recovery") == []
    assert not (tmp_path / "unpickled").exists()
