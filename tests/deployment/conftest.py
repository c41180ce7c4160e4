import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

DEPLOY = Path(__file__).parents[2] / "deploy"


class Shell:
    """Commands and daemons, with this environment's `dflc` on the path."""

    def __init__(self, folder, cleanup):
        self.folder, self._cleanup = folder, cleanup
        self.env = dict(os.environ, PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}")

    def __call__(self, *command, check=True, **options):
        options = {"env": self.env, "cwd": self.folder, "capture_output": True} | options
        result = subprocess.run(list(map(str, command)), text=True, **options)
        assert not (check and result.returncode), result.stdout + result.stderr
        return result.stdout + result.stderr

    def daemon(self, name, *command, **options):
        with (self.folder / f"{name}.log").open("ab") as log:
            options = {"env": self.env, "cwd": self.folder, "stdout": log, "stderr": log} | options
            process = subprocess.Popen(list(map(str, command)), **options)
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)
        return process

    def wait(self, condition, patience=240):
        deadline = time.monotonic() + patience
        while not condition():
            logs = (f"{p.name}:\n{p.read_text()[-900:]}" for p in self.folder.glob("*.log"))
            assert time.monotonic() < deadline, "\n".join(logs)
            time.sleep(0.2)


@pytest.fixture
def shell(tmp_path):
    with ExitStack() as cleanup:
        yield Shell(tmp_path, cleanup)
