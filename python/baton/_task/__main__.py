"""python -m baton._task ENDPOINT"""

import asyncio
import sys

from baton._task.dispatcher import Dispatcher
from baton._task.rewards import process
from baton._task.rewards.forks import ForkServer


def main(endpoint: str) -> None:
    forks = ForkServer(process.main)
    refusal = asyncio.run(Dispatcher(endpoint, forks).serve())
    sys.exit(f"the coordinator refused the task process: {refusal.message}")


if __name__ == "__main__":
    main(sys.argv[1])
