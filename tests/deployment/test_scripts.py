"""The recipes' scripts against stand-ins for kubectl and Slurm, which `make test` can run."""

import os

import pytest
import yaml

from tests.deployment.conftest import DEPLOY

PULLING = '{"waiting":{"reason":"PodInitializing"}}'
RUNNING = '{"running":{"startedAt":"2025-01-01T00:00:00Z"}}'
CRASHED = '{"terminated":{"exitCode":137,"reason":"Error"}}'
FINISHED = '{"terminated":{"exitCode":0,"reason":"Completed"}}'
# Each `get` shows the next state, and the last one stays. `exec` needs a running container.
KUBECTL = """
case $1 in
get) head -1 states | tee shown; [ $(wc -l <states) = 1 ] || sed -i 1d states;;
exec) grep -q running shown && script=${@: -1} && sh -ec "${script//\\/srv\\/dflc/volume}";;
esac
"""


def stand_in(shell, **scripts):
    for name, script in scripts.items():
        (shell.folder / name).write_text(f"#!/bin/bash\n{script}")
        (shell.folder / name).chmod(0o755)
    shell.env["PATH"] = f"{shell.folder}:{os.environ['PATH']}"


@pytest.fixture
def deliver(shell, tmp_path):
    (tmp_path / "made/node0").mkdir(parents=True)
    (tmp_path / "made/node0/keys.json").write_text("first")
    (tmp_path / "volume").mkdir()
    stand_in(shell, kubectl=KUBECTL, sleep="", sync="")

    def run(*states, seconds=60):
        (tmp_path / "states").write_text("".join(f"{state}\n" for state in states))
        script = DEPLOY / "kubernetes/deliver.sh"
        return shell("sh", "-c", f'"$0" made {seconds} 2>&1; echo "status $?"', script)

    return run


def test_a_home_is_delivered_once_the_container_runs_and_only_once(deliver, tmp_path):
    assert "status 0" in deliver("", PULLING, CRASHED, RUNNING)
    (tmp_path / "made/node0/keys.json").write_text("second")
    assert "status 0" in deliver(RUNNING)
    assert "status 0" in deliver(FINISHED)
    assert (tmp_path / "volume/home/keys.json").read_text() == "first"


def test_a_pod_that_does_not_start_is_named_with_its_state(deliver):
    said = deliver(PULLING, seconds=0)
    assert f"dflc-0 did not start within 0 s ({PULLING})" in said and "status 1" in said


def test_a_home_that_cannot_be_read_whole_is_not_put_in_place(deliver, shell, tmp_path):
    stand_in(shell, tar=f'PATH={os.environ["PATH"]} tar "$@"; [ $1 = -x ]')
    assert "status 1" in deliver(RUNNING)
    assert not (tmp_path / "volume/home").exists()


@pytest.mark.parametrize(
    ("given", "device"),
    [
        ({"SLURM_GPUS_PER_TASK": "1"}, "cuda"),
        ({"SLURM_GPUS_PER_TASK": "0", "SLURM_JOB_GPUS": "0"}, "cuda"),
        ({"SLURM_GPUS_PER_TASK": "0"}, ""),
        ({"SLURM_GPUS_PER_TASK": "1", "DFLC_DEVICE": "cpu"}, "cpu"),
    ],
)
def test_a_slurm_job_with_gpus_demands_cuda(shell, tmp_path, given, device):
    (tmp_path / "run/node0").mkdir(parents=True)
    (tmp_path / "run/prometheus.yml").touch()
    srun = '[ $2 = printenv ] && echo "0: host" || { shift 3; SLURM_PROCID=0 "$@"; }'
    stand_in(shell, srun=srun, scontrol="echo NodeAddr=host", dflc='echo "$1 on <$DFLC_DEVICE>"')
    env = {"PATH": shell.env["PATH"], "SLURM_NTASKS": "1", "SLURM_JOB_ID": "1"} | given
    assert f"run on <{device}>" in shell("bash", DEPLOY / "slurm/dflc.sbatch", "run", 1, env=env)


def test_the_gpu_patch_demands_cuda():
    patch = yaml.safe_load((DEPLOY / "kubernetes/gpu.yaml").read_text())
    (container,) = patch["spec"]["template"]["spec"]["containers"]
    assert {"name": "DFLC_DEVICE", "value": "cuda"} in container["env"]
