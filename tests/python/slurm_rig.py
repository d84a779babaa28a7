"""A real Slurm cluster inside the namespaces that scripts/test-cluster has made."""

import contextlib
import os
import secrets
import subprocess
from pathlib import Path

import psutil
from jobs import PROGRAMS, QUICKSTART, ROOT, RunFolder, await_condition

HEAD = "10.77.0.1"
NODES = {"node1": "10.77.0.11", "node2": "10.77.0.12", "node3": "10.77.0.13"}

# proctrack/pgid signals only a job's tasks, as proctrack/cgroup does, and needs nothing of the host.
CONFIG = """
ClusterName=baton
SlurmctldHost=head({head})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n
SlurmdParameters=config_overrides
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
KillWait=60
ReturnToService=2
SchedulerParameters=batch_sched_delay=0,sched_interval=1
{nodes}
PartitionName=all Nodes=ALL Default=YES
"""

# With its own /tmp and /dev/shm, a node cannot reach another's Unix sockets. The checkout may lie in /tmp.
BECOME_NODE = """
set -e
hostname "$1"
mount -t tmpfs none /tmp
mount -t tmpfs none /dev/shm
mkdir -p "$2"
mount --no-canonicalize --rbind . "$2"
exec slurmd -D -N "$1"
"""

DROP_ALL = """
table inet cut {
  chain in { type filter hook input priority 0; iifname != "lo" drop; }
  chain out { type filter hook output priority 0; oifname != "lo" drop; }
}
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


class Cluster:
    def __init__(self, folder):
        assert not run("ip", "route"), "the network namespace is not a new one"
        self._folder = folder
        self._daemons = {}
        nodes = "\n".join(f"NodeName={name} NodeAddr={address}" for name, address in NODES.items())
        (folder / "slurm.conf").write_text(CONFIG.format(head=HEAD, folder="/run/slurm", nodes=nodes))
        # No cgroup is used, but slurmd would look for the host's, which the nodes do not see.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        os.environ.update(SLURM_CONF=str(folder / "slurm.conf"), PATH=f"{PROGRAMS}:{os.environ['PATH']}")
        run("mount", "-t", "tmpfs", "-o", "mode=755", "none", "/run")
        Path("/run/slurm").mkdir()
        self._build_network()
        self._start_head()
        for name in NODES:
            apart = ["ip", "netns", "exec", name, "unshare", "--uts", "--mount"]
            self._start(name, *apart, "bash", "-c", BECOME_NODE, "-", name, ROOT)
        self.await_idle()

    def _build_network(self):
        (self._folder / "hosts").write_text(
            "".join(
                f"{ip} {name}\n" for name, ip in {"localhost": "127.0.0.1", "head": HEAD, **NODES}.items()
            )
        )
        run("mount", "--bind", self._folder / "hosts", "/etc/hosts")
        run("hostname", "head")
        run("ip", "link", "set", "lo", "up")
        run("ip", "link", "add", "switch", "up", "type", "bridge")
        run("ip", "address", "add", f"{HEAD}/24", "dev", "switch")
        for name, address in NODES.items():
            run("ip", "netns", "add", name)
            run("ip", "link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", name)
            run("ip", "link", "set", name, "master", "switch", "up")
            run("ip", "-n", name, "address", "add", f"{address}/24", "dev", "eth0")
            for interface in ["lo", "eth0"]:
                run("ip", "-n", name, "link", "set", interface, "up")

    def _start_head(self):
        key = Path("/run/slurm/munge.key")
        key.touch(mode=0o600)
        key.write_bytes(secrets.token_bytes(128))
        files = [f"--{kind}-file=/run/slurm/munge.{kind}" for kind in ["key", "pid", "seed"]]
        self._start("munged", "munged", "--foreground", "--socket=/run/slurm/munge.socket", *files)
        await_condition(Path("/run/slurm/munge.socket").exists)
        self._start("slurmctld", "slurmctld", "-D")

    def _start(self, name, *command):
        with (self._folder / f"{name}.log").open("w") as log:
            self._daemons[name] = subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log)

    def await_idle(self):
        def idle():
            assert [name for name, daemon in self._daemons.items() if daemon.poll() is not None] == []
            return run("sinfo", "--noheader", "--format=%T %D") == f"idle {len(NODES)}"

        await_condition(idle)

    def clear(self):
        run("scancel", "--user=root")
        self.await_idle()

    def close(self):
        for daemon in self._daemons.values():
            daemon.kill()
            daemon.wait()

    def processes_on(self, node):
        """Each one's command line by its id, but for Slurm's own."""
        found = {}
        for pid in map(int, run("ip", "netns", "pids", node).split()):
            with contextlib.suppress(psutil.NoSuchProcess):
                if not psutil.Process(pid).name().startswith("slurm"):
                    found[pid] = " ".join(psutil.Process(pid).cmdline())
        return found

    def runs(self, node, program):
        return any(program in line for line in self.processes_on(node).values())

    def listeners_on(self, node):
        """The TCP addresses of Baton's own programs."""
        lines = run("ip", "netns", "exec", node, "ss", "-Hltnp").splitlines()
        return [line.split()[3] for line in lines if '"baton' in line]

    @contextlib.contextmanager
    def cut_off(self, node):
        nft = ["ip", "netns", "exec", node, "nft"]
        run(*nft, "-f", "-", input=DROP_ALL)
        try:
            yield
        finally:
            run(*nft, "delete", "table", "inet", "cut")


class BatchJob(RunFolder):
    """The quickstart, submitted with the example's script."""

    def __init__(self, folder, nodes, *overrides):
        super().__init__(folder)
        self._log = folder / "slurm.log"
        self._log.touch()
        self.id = run(
            *["sbatch", "--parsable", f"--nodes={nodes}", f"--output={self._log}"],
            *[
                ROOT / "examples/slurm/job.sbatch",
                QUICKSTART,
                f"run_dir={self.run_dir}",
                "cluster.device=cpu",
            ],
            *overrides,
            cwd=folder,
        )

    @property
    def log(self):
        return self._log.read_text()

    def state(self):
        return run("squeue", "--noheader", "--states=all", f"--jobs={self.id}", "--format=%T")

    def is_running(self):
        return self.state() not in {"COMPLETED", "FAILED", "CANCELLED"}

    def finish(self, state="COMPLETED"):
        await_condition(lambda: not self.is_running(), patience=540, interval=0.5)
        assert self.state() == state, self.log
        return self
