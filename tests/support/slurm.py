"""A real one-node SLURM on loopback, in a folder of its own, without systemd or accounting."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_CONF = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={root}/munge.socket,cred_expire=20
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,bf_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
SlurmdParameters=config_overrides
NodeName=node NodeAddr=127.0.0.1 NodeHostname={host} CPUs=8 RealMemory=100000
PartitionName=main Nodes=node Default=YES PriorityTier=1
PartitionName=urgent Nodes=node PriorityTier=2
"""


class CannotStart(Exception):
    pass


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.2)
    return found


class Cluster:
    def __init__(self, root):
        self.conf = root / "slurm.conf"

    def run(self, *command):
        environment = {**os.environ, "SLURM_CONF": str(self.conf)}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
        return done.stdout.strip()

    def jobs(self, *options):
        """The state of each job in the queue."""
        lines = self.run("squeue", "--noheader", "--array", "--format=%i %T", *options)
        return dict(line.split() for line in lines.splitlines())

    def start_now(self, job):
        """Spares a test the pause that SLURM gives a requeued job."""
        wait_for(lambda: self.jobs().get(job) == "PENDING")
        # A start within the second in which its credential was revoked is refused.
        time.sleep(2.1)
        self.run("scontrol", "update", f"jobid={job}", "StartTime=now")

    def clear(self):
        if jobs := self.jobs():
            self.run("scancel", *jobs)
            wait_for(lambda: not self.jobs())


@contextmanager
def one_node_cluster():
    search = f"{os.environ['PATH']}:/usr/sbin"
    programs = {name: shutil.which(name, path=search) for name in ("munged", "slurmctld", "slurmd")}
    if not all(programs.values()) or not shutil.which("sbatch"):
        raise CannotStart("SLURM is not installed (apt install slurm-wlm munge)")
    with ExitStack() as stack:
        # Short, as sockets will lie in it.
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))
        cluster = Cluster(root)
        for name in ("state", "spool"):
            (root / name).mkdir()
        (root / "munge.key").touch(0o600)
        (root / "munge.key").write_bytes(os.urandom(128))
        host, user = socket.gethostname().partition(".")[0], getpass.getuser()
        cluster.conf.write_text(_CONF.format(root=root, host=host, user=user, ports=_free_ports()))
        log = stack.enter_context((root / "daemons.log").open("w"))

        def start(name, *options):
            environment = {**os.environ, "SLURM_CONF": str(cluster.conf)}
            command = [programs[name], *options]
            daemon = subprocess.Popen(command, env=environment, stdout=log, stderr=log, cwd=root)
            stack.callback(_end, daemon)
            return daemon

        files = (f"--{name}-file={root}/munge.{name}" for name in ("key", "pid", "log", "seed"))
        try:
            start("munged", "--foreground", "--force", f"--socket={root}/munge.socket", *files)
            wait_for((root / "munge.socket").exists, 20)
            daemons = [start("slurmctld", "-D"), start("slurmd", "-D", "-N", "node")]
            wait_for(
                lambda: (
                    any(daemon.poll() is not None for daemon in daemons)
                    or cluster.run("sinfo", "--noheader", "--format=%t").split()[:1] == ["idle"]
                ),
                60,
            )
            assert all(daemon.poll() is None for daemon in daemons)
        except AssertionError:
            said = (root / "daemons.log").read_text()[-600:]
            raise CannotStart(f"SLURM does not start here: {said}") from None
        stack.callback(cluster.clear)
        yield cluster


def _free_ports():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return a.getsockname()[1], b.getsockname()[1]


def _end(daemon):
    daemon.terminate()
    with suppress(subprocess.TimeoutExpired):
        daemon.wait(15)
    daemon.kill()
    daemon.wait()
