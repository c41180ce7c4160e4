"""The systemd unit, and a node on an emulated Cortex-A72 among native ones."""

import os
import sys
import tomllib
from pathlib import Path

import pytest

from tests.deployment.conftest import DEPLOY
from tests.system import harness

pytestmark = [pytest.mark.deployment, pytest.mark.timeout(3600)]

PROJECT = DEPLOY.parent
# Unless told otherwise, pip would take the newest torch, whose ARM build needs CUDA's libraries.
TORCH = ["torch==2.9.1"]


def test_systemd_accepts_the_unit(shell):
    unit = DEPLOY / "raspberry-pi/dflc.service"
    assert shell("systemd-analyze", "verify", unit) == ""
    print(shell("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)[-80:])


@pytest.fixture
def emulator(shell):
    """The command for Debian's arm64 Python. ARM_ROOT names a folder to keep it in between runs."""
    root = Path(os.environ.get("ARM_ROOT") or shell.folder / "arm")
    if not (root / "site").exists():
        packages = "--include=python3,python3-zfec,libstdc++6"  # zfec has no wheel for arm64
        shell("mmdebstrap", "--variant=extract", "--arch=arm64", packages, "bookworm", root)
        needed = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["dependencies"]
        wheels = [name for name in needed if not name.startswith(("zfec", "torch"))] + TORCH
        platforms = [f"--platform=manylinux_2_{minor}_aarch64" for minor in (34, 28, 27, 26, 17)]
        options = [
            "--platform=manylinux2014_aarch64",
            "--python-version=3.11",
            "--only-binary=:all:",
        ]
        # pip judges torch's wish for CUDA by this machine, so its few needs are named here.
        pip = (
            sys.executable,
            "-m",
            "pip",
            "install",
            *platforms,
            *options,
            "--target",
            root / "site",
        )
        shell(*pip, *wheels[:-1], "filelock", "fsspec", "jinja2", "networkx", "sympy")
        shell(*pip, "--no-deps", *TORCH, PROJECT)
    variables = ["-E", f"PYTHONHOME={root}/usr", "-E", f"PYTHONPATH={PROJECT}:{root}/site"]
    qemu = ["qemu-aarch64-static", "-cpu", "cortex-a72", "-L", str(root), *variables]
    return [*qemu, f"{root}/usr/bin/python3.11"]


@pytest.mark.parametrize(
    ("task", "settings", "rounds"),
    [("synthetic", ["task.megabytes=1"], 20), ("fusion", ["site.steps=1", "task.window=2"], 3)],
)
def test_an_arm_node_holds_the_same_models(shell, emulator, monkeypatch, task, settings, rounds):
    assert shell(*emulator, "-c", "import platform; print(platform.machine())") == "aarch64\n"
    patience = ("grace.floor=600", "grace.join=3000", "peer_timeout=120", "linger=600")
    with harness.Nodes(shell.folder / "cluster", 4, *settings, *patience, task=task) as nodes:
        nodes.start([0, 1, 2], f"--rounds={rounds}")
        monkeypatch.setattr(harness, "DFLC", [*emulator, "-m", "dflc_node"])
        nodes.start([3], f"--rounds={rounds}")
        nodes.reach(rounds, patience=3000)
        assert all(line["subset"] == [0, 1, 2, 3] for line in nodes.history())
        assert all("seconds" in line for line in nodes.lines(3))  # computed there, not fetched
        print(nodes.lines(3)[-1])
