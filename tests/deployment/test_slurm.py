"""The batch script on real slurmctld and slurmd. Devices such as /dev/null stand in for GPUs."""

import getpass
import socket

import psutil
import pytest

from dflc_node.cluster.ports import free_ports
from dflc_node.home.home import Home
from tests.deployment.conftest import DEPLOY
from tests.system.harness import Nodes

pytestmark = [pytest.mark.deployment, pytest.mark.timeout(600)]

CONFIGURATION = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
SlurmdPort={next_port}
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
AuthInfo=cred_expire=10
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 {gres}
PartitionName=all Nodes=ALL Default=YES State=UP
"""


@pytest.mark.parametrize("gpus", [True, False])
def test_a_job_continues_after_a_requeue_and_after_being_cancelled(shell, tmp_path, gpus):
    host, port = socket.gethostname().partition(".")[0], free_ports(2)
    gres = "Gres=gpu:4\nGresTypes=gpu" if gpus else ""
    values = {"host": host, "port": port, "next_port": port + 1, "user": getpass.getuser()}
    (tmp_path / "slurm.conf").write_text(CONFIGURATION.format(folder=tmp_path, gres=gres, **values))
    for number, device in enumerate(("null", "zero", "full", "random") * gpus):
        (tmp_path / f"gpu{number}").symlink_to(f"/dev/{device}")
        (tmp_path / "gres.conf").write_text(f"Name=gpu File={tmp_path}/gpu[0-3]\n")
    shell.env |= {"SLURM_CONF": str(tmp_path / "slurm.conf")}
    shell.daemon("slurmctld", "slurmctld", "-D")
    shell.daemon("slurmd", "slurmd", "-D")
    shell.wait(lambda: "idle" in shell("sinfo", check=False))
    nodes = Nodes(tmp_path / "my cluster", 4, task=None)

    def submit(rounds):
        options = ["--parsable", "--output=job.log", *["--gpus-per-task=0"] * (not gpus)]
        task = ("--task", "synthetic", "--set", "site.seconds=0.3")
        return shell(
            "sbatch", *options, DEPLOY / "slurm/dflc.sbatch", nodes.folder, rounds, *task
        ).strip()

    def state(job):
        return shell("squeue", "--noheader", "--states=all", "--format=%T", f"--job={job}").strip()

    def pids():
        return [Home(nodes.home(index)).running() for index in range(4)]

    job = submit(10_000)
    try:
        shell.wait(lambda: min(map(nodes.round, range(4))) >= 3, 90)
        devices = {psutil.Process(pid).environ().get("CUDA_VISIBLE_DEVICES") for pid in pids()}
        assert len(devices) == (4 if gpus else 1)
        asked = {psutil.Process(pid).environ().get("DFLC_DEVICE") for pid in pids()}
        assert asked == {"cuda" if gpus else None}
        if gpus:
            shell("scancel", "--batch", "--signal=USR1", job)  # as a minute before its time limit
            shell.wait(lambda: state(job) == "PENDING" and not any(pids()))
            reached = nodes.round(0)
            shell.wait(lambda: min(map(nodes.round, range(4))) >= reached + 3)
    finally:
        shell("scancel", job)
        shell.wait(lambda: state(job) == "CANCELLED", 60)
    before, last = nodes.history(), nodes.round(0) + 5

    shell.env["BYZANTINE"] = "2=scale:factor=9"
    job = submit(last)
    shell.wait(lambda: state(job) not in ("PENDING", "RUNNING", "COMPLETING"))
    assert state(job) == "COMPLETED", (tmp_path / "job.log").read_text()
    assert len(nodes.history()) == last
    assert "clipped" in nodes.history()[-1]["reasons"][2]
    assert nodes.history()[: len(before)] == before
    assert f'"127.0.0.1:{10_001 + 256 * int(job)}"' in (nodes.folder / "prometheus.yml").read_text()
