"""Worker rigs that drive SGLang, or a stand-in for it."""

from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
from servers import interpreter_of, rig_on_stand_in, server_settings
from stand_in_servers.server import interpreter_for
from stand_in_servers.sglang import Sglang
from worker_rig import WorkerRig

from baton import _messages as wire

KEY = "the-admin-key"
STILL_OPEN = "SGLang: an earlier update is still open, and cannot be cancelled, so it needs a restart"


class RestartingRig(WorkerRig):
    """Restarts an engine that was left with an open update, as the coordinator would."""

    def retry(self):
        error = super().retry()
        if error is None or STILL_OPEN not in error:
            return error
        self.restart_engine(self._settings["faults"])
        self.do(wire.WakeUp(self.version, ["weights"]))
        return super().retry()


@contextmanager
def attached(folder, dialect="session", transport="disk", info=(), server=(), key=KEY, **settings):
    """`info` is for the stand-in, `server` for the worker, and `key` is the one that the worker has."""
    stand_in = partial(Sglang, dialect=dialect, key=KEY, **dict(info))
    server = {"transport": transport, "sleeps": dialect == "session"} | dict(server)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SGLANG_ADMIN_API_KEY", key)
        with rig_on_stand_in(folder, stand_in, server, **settings) as rig:
            yield rig


def launched(folder, dialect, transport, rig=RestartingRig, **settings):
    """A stand-in in a process of its own, or without a dialect the real SGLang."""
    server = server_settings(
        "sglang",
        python=interpreter_for("stand_in_servers.sglang", folder) if dialect else interpreter_of("sglang"),
        options={"dialect": dialect} if dialect else None,
        transport=transport,
        log=str(Path(folder) / "engine.log"),
    )
    return rig(folder, server=server, **settings)


def _case(dialect, transport, marks):
    name = f"sglang_stand_in_{dialect}_{transport}" if dialect else f"sglang_{transport}"
    return pytest.param(partial(launched, dialect=dialect, transport=transport), id=name, marks=marks)


# As servers.SERVERS.
SGLANG_SERVERS = [
    pytest.param(attached, id="sglang_stand_in"),
    _case("session", "tensor", pytest.mark.full),
    _case("post_process", "tensor", pytest.mark.full),
    _case("no_hooks", "disk", pytest.mark.full),
    _case(None, "disk", pytest.mark.engines),
    _case(None, "tensor", pytest.mark.engines),
]
