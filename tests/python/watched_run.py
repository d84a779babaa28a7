"""One real job with every dashboard, a retry and a roll-back, looked at while it runs and afterwards."""

import json
import socket
import urllib.request

from jobs import Job, await_condition, baton

STEPS = 6
FAULTS = [
    {"at": "finalize", "worker": 0, "version": 1, "action": "fail"},
    {"at": "train", "role": "trainer", "version": 4, "action": "crash"},
]
OFFLINE_WANDB = "watch.wandb={mode: offline, project: sorting}"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class WatchedRun(Job):
    def __init__(self, folder):
        self.port = free_port()
        held_out = folder / "held-out.jsonl"
        held_out.write_text('{"prompt": "2143=", "label": "1234"}\n')
        super().__init__(
            folder,
            f"schedule={{steps: {STEPS}, checkpoint_every: 2}}",
            f"eval={{sets: [{{name: held-out, path: {held_out.name}}}], every: 3}}",
            f"faults={json.dumps(FAULTS)}",
            "reward.options={api_key: hunter2}",
            "reward.function=rewards.py:score",
            "watch.tensorboard=true",
            OFFLINE_WANDB,
            f"watch.prometheus_port={self.port}",
        )

    def look_while_it_recovers(self):
        self.await_until(lambda: any(row["action"] == "roll_back" for row in self.events("recovery")))
        baton("report", self.run_dir, "--output", self.run_dir.parent / "live.html")
        await_condition(lambda: "roll_back" in self.scrape())
        self.scraped = self.scrape()
        self.listeners = [
            each.laddr
            for process in self.processes()
            for each in process.net_connections()
            if each.status == "LISTEN"
        ]

    def scrape(self):
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/metrics", timeout=60) as reply:
            return reply.read().decode()


def run_watched(folder):
    (folder / "rewards.py").write_text(
        "def score(data_source, solution_str, ground_truth, extra_info=None, api_key=None):\n"
        "    return sum(a == b for a, b in zip(solution_str, ground_truth)) / 4\n"
    )
    job = WatchedRun(folder)
    try:
        job.look_while_it_recovers()
    except BaseException:
        job.process.kill()
        raise
    return job.finish(recovers=True)
