"""`python -m baton._engine ENDPOINT INDEX` serves the worker at ENDPOINT until it is killed."""

import sys

from baton._channel import Channel
from baton._engine.engine import Engine
from baton._memory import keep_freed_memory, return_free_memory
from baton._messages import Error, Hello
from baton._native import WorkerMemory


def _open_arena(socket_path: str, device: str) -> WorkerMemory:
    keep_freed_memory(device)
    return WorkerMemory(socket_path, "arena", device)


def main(endpoint: str, index: int) -> None:
    engine = Engine(
        reply=lambda request_id, body: channel.reply(request_id, body),
        open_arena=_open_arena,
        return_free_memory=return_free_memory,
    )
    channel: Channel = Channel(endpoint, engine.handle)
    if isinstance(answer := channel.call(Hello("engine", index)), Error):
        sys.exit(f"the worker refused engine {index}: {answer.message}")
    while True:
        if (idle_s := engine.idle_s) > 0:
            channel.idle(engine.descriptors, idle_s)
        channel.poll()
        engine.step()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
