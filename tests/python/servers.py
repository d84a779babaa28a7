"""The servers that a worker rig can drive in place of the built-in engine."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest
from engine_shards import parallel
from stand_in_servers.vllm import Vllm
from worker_rig import WorkerRig

import baton

PLUGINS = Path(baton.__file__).parent / "plugins"
# Without it, vLLM spends a minute of a CPU on compiling its sampler.
NO_COMPILER = {"TORCH_COMPILE_DISABLE": "1"}


def interpreter_of(kind):
    """That of the environment which scripts/test-engines has made."""
    return os.environ[f"BATON_{kind.upper()}_PYTHON"]


def server_settings(kind, **settings):
    return {
        "kind": kind,
        "python": "",
        "plugins": str(PLUGINS),
        "url": None,
        "options": None,
        "transport": "disk",
        "parallel": parallel(),
        "devices": ["cpu"],
        "context": 4096,
        "kv_tokens": 1 << 16,
        "kv_bytes": 32 << 20,
        "sleeps": True,
        "log": "",
    } | settings


@contextmanager
def rig_on_stand_in(folder, stand_in=Vllm, server=(), **settings):
    """The worker attaches to a server in this process, which is the rig's `server`."""
    with stand_in(folder, quantization_config=settings.get("quantization_config")) as running:
        attached = server_settings(running.kind, url=running.url, **dict(server))
        with WorkerRig(folder, server=attached, **settings) as rig:
            rig.server = running
            yield rig


@contextmanager
def rig_on_live_vllm(folder, options=(), server=(), log_folder=None, **settings):
    launched = server_settings(
        "vllm",
        python=interpreter_of("vllm"),
        options={"enforce_eager": True} | dict(options),
        log=f"{log_folder or folder}/engine.log",
        **dict(server),
    )
    with pytest.MonkeyPatch.context() as patch:
        for name, value in NO_COMPILER.items():
            patch.setenv(name, value)
        with WorkerRig(folder, server=launched, **settings) as rig:
            yield rig


# Each makes a rig from a model's folder and the rig's settings.
SERVERS = [
    pytest.param(rig_on_stand_in, id="vllm_stand_in"),
    pytest.param(rig_on_live_vllm, id="vllm", marks=pytest.mark.engines),
]
