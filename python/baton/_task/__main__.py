"""python -m baton._task ENDPOINT"""

import sys

from baton._channel import Channel
from baton._messages import Error, Hello
from baton._task.service import Service


def main(endpoint: str) -> None:
    channel = Channel(endpoint, Service().handle)
    reply = channel.call(Hello("task", 0))
    if isinstance(reply, Error):
        sys.exit(f"the coordinator refused the task process: {reply.message}")
    while True:
        channel.poll(wait=True)


if __name__ == "__main__":
    main(sys.argv[1])
