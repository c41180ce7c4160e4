"""`init` and the ceremony: what they refuse, what they leave, and running them again."""

import fcntl
import os
import signal
import sys
from pathlib import Path

import pytest

from dflc_node.errors import UsageError
from dflc_node.home import folders
from dflc_node.home.home import Home
from dflc_node.membership import ceremony
from dflc_node.membership.bootstrap import Plan, addresses_for, found
from dflc_node.membership.transcript import Secrets, Transcript
from tests.system.harness import dflc, one_line

SMALL = Plan.of("synthetic", ["task.megabytes=0.01"], None)
ONE = addresses_for(1, None, 7400)
COMMANDS = pytest.mark.parametrize("command", [["init"], ["ceremony", "plan"]], ids=" ".join)
MAKERS = pytest.mark.parametrize("make", [found, ceremony.propose])


def names(folder):
    return {path.name for path in folder.iterdir()}


@MAKERS
@pytest.mark.parametrize(
    "hosts", ["a:1,a:1", "a:1,a:2", "a:2,A.:1", "localhost:1,127.0.0.1:1", "[::1]:1,[0::1]:1"]
)
def test_a_port_that_is_used_twice_is_refused(tmp_path, make, hosts):
    with pytest.raises(UsageError, match=r"used by node0 for \w+ and by node1"):
        make(tmp_path / "new", SMALL, addresses_for(2, hosts, 7400))
    assert not names(tmp_path)


def test_ports_are_checked_as_the_settings_leave_them(tmp_path):
    with pytest.raises(UsageError, match="no port above"):
        addresses_for(1, "a:65535", 7400)
    plan = Plan.of("synthetic", ["task.megabytes=0.01", "http.port=9000"], None)
    with pytest.raises(UsageError, match="port 9000"):
        found(tmp_path, plan, addresses_for(2, None, 7400))
    found(tmp_path, plan, addresses_for(2, "127.0.0.2:1,127.0.0.3:1", 7400))


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (found, {"genesis.json", "node0", "prometheus.yml", "alerts.yml"}),
        (ceremony.propose, {"plan.json", "model.bin", "frozen.bin"}),
    ],
)
def test_no_spare_copy_of_the_model_is_left(tmp_path, monkeypatch, make, expected):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "big.py").write_text(
        "import sys\nfrom torch import nn\nfrom dflc_node import TorchTask\ndef make(site):\n"
        "    global frame; frame = sys._getframe()  # keeps the callers' variables alive\n"
        "    parts = nn.Linear(999, 999), nn.Linear(999, 999).requires_grad_(False)\n"
        "    return TorchTask(nn.Sequential(*parts), print)"
    )
    make(tmp_path / "new", Plan.of(f"{tmp_path}/big.py:make", (), None), ONE)
    assert names(tmp_path / "new") == expected


@pytest.mark.parametrize(
    ("command", "number"),
    [(["init"], signal.SIGTERM), (["ceremony", "plan"], signal.SIGHUP), (["init"], signal.SIGKILL)],
)
def test_a_stopped_command_can_be_run_again(tmp_path, command, number):
    """The task signals the command, which is the parent of its keeper."""
    (tmp_path / "stop.py").write_text(
        f"import psutil, signal\npsutil.Process().parents()[1].send_signal({number:d})\n"
        "signal.pause()"
    )
    result = dflc(*command, "new", "--nodes=1", "--task=stop.py:make", cwd=tmp_path)
    if number != signal.SIGKILL:
        assert (result.returncode, result.stderr) == (128 + number, "")
    assert (tmp_path / "new").exists() == (number == signal.SIGKILL)
    found(tmp_path / "new", SMALL, ONE)
    assert not [*tmp_path.glob("new/.*")]


def test_a_draft_in_use_is_left_alone_and_locks_are_optional(tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError("Function not implemented")

    with folders.new_folder(tmp_path / "busy") as draft:
        with pytest.raises(UsageError, match="another dflc"):
            found(tmp_path / "busy", SMALL, ONE)
        assert draft.exists()
    monkeypatch.setattr(fcntl, "flock", no_locks)
    found(tmp_path / "new", SMALL, ONE)


def killed_at(renames, step):
    """Run a step in a process that dies before its nth rename or unlink. Return whether it did."""
    if not (child := os.fork()):
        left = iter(range(renames))

        def hook(event, _):
            if event in ("os.rename", "os.remove") and next(left, None) is None:
                os._exit(9)

        sys.addaudithook(hook)
        try:
            step()
        finally:
            os._exit(0)
    return os.waitpid(child, 0)[1] != 0


def ceremony_survives_a_kill(folder, renames):
    ceremony.propose(folder / "files", SMALL, ONE)
    home, exchange = folder / "home", Transcript(folder / "files")
    for step in (
        lambda: ceremony.commit(home, exchange, 0, None),
        lambda: ceremony.reveal(home, exchange),
        lambda: ceremony.endorse(home, exchange),
        lambda: ceremony.finish(home, exchange, ()),
    ):
        if killed := killed_at(renames, step):
            step()
    assert Home(home).index == 0 and Home(home).ledger().final == 0
    assert not Secrets.exist(home) and not [*home.glob(".*")]
    assert home.stat().st_mode & 0o077 == 0
    return killed


def test_every_step_of_a_ceremony_can_be_killed_anywhere_and_run_again(tmp_path):
    renames = 0
    while ceremony_survives_a_kill(Path(tmp_path, str(renames)), renames):
        renames += 1
    assert renames > 8


@COMMANDS
def test_round_chooses_the_model_to_start_from(cluster, tmp_path, command):
    old, arguments = cluster(1, "keep_every=1"), (*command, tmp_path / "new", "--nodes=1")
    old.start(None, "--rounds=3")
    assert old.statuses() == [0]
    assert "--from" in one_line(dflc(*arguments, "--round=2"), 2)
    assert dflc(*arguments, "--round=2", "--from", old.home(0)).returncode == 0
    (start,) = tmp_path.glob("new/*.json")
    assert old.lines(0)[1]["model"] in start.read_text()
