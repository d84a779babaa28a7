"""Engine ranks on different hosts. The hosts are two addresses on loopback."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from torch.distributed import FileStore

from baton._engine.meeting import AbsentError, meet


def test_a_caller_without_the_secret_is_turned_away_and_the_rank_that_never_calls_is_named(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("BATON_HOST_ADDRESS", "127.0.0.1")
    store = FileStore(str(tmp_path / "store"), -1)
    store.set("crew/host/1", "[127.0.0.2]")
    store.set("crew/card/1", json.dumps({"address": ["127.0.0.2", 0], "secrets": []}))
    with ThreadPoolExecutor(1) as pool:
        meeting = pool.submit(meet, FileStore(str(tmp_path / "store"), -1), 0, 2, str(tmp_path / "unused"), 3)
        with socket.create_connection(tuple(json.loads(store.get("crew/card/0"))["address"]), 60) as caller:
            caller.sendall(bytes(32))
            assert caller.recv(1) == b""
        with pytest.raises(AbsentError) as absent:
            meeting.result()
    assert absent.value.ranks == [1]
