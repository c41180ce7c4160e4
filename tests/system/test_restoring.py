"""Backups, restores with no flag, and two copies of one home."""

import errno
import fcntl
import io
import json
import os
import shutil
import tarfile

import pytest

from dflc_node.cluster.ports import free_ports
from dflc_node.errors import UsageError
from dflc_node.home.home import Home
from dflc_node.storage.journal import Segment
from tests.system.commands import command
from tests.system.forking import Forked
from tests.system.test_recovery import PACED, is_whole


def run_until(nodes, round, *arguments):
    nodes.start(None, "--rounds", round, *arguments)
    assert nodes.statuses() == [0] * nodes.count


def back_up(nodes, *indices):
    for index in indices:
        result = command("backup", nodes.home(index), nodes.folder / f"{index}.tar")
        assert result.status == 0, result.said


def restore(nodes, *indices):
    for index in indices:
        shutil.rmtree(nodes.home(index))
        result = command("restore", nodes.folder / f"{index}.tar", nodes.home(index))
        assert result.status == 0, result.said


def test_every_backup_of_a_running_home_holds_a_final_model_and_restores(cluster):
    nodes = cluster(4, "task.megabytes=1.2")
    nodes.start()
    for number in range(8):
        nodes.reach(nodes.round(0) + 1)
        back_up(nodes, 1)
        copy = nodes.folder / f"copy{number}"
        assert command("restore", nodes.folder / "1.tar", copy)[0] == 0
        status = json.loads(command("status", copy, "--json").said)
        nodes.reach(status["round"], [0])
        assert status["model"] == nodes.lines(0)[status["round"] - 1]["model"]
        assert command("verify", copy).status == 0
    assert {path.stat().st_mode & 0o077 for path in (nodes.folder / "1.tar", copy)} == {0}
    nodes.reach(nodes.round(1) + 2)
    nodes.kill(1)
    restore(nodes, 1)
    nodes.start([1])
    nodes.rejoin(1)
    is_whole(nodes)


def test_a_restored_home_that_starts_first_signs_nothing_alone_and_is_not_excluded(cluster):
    nodes = cluster(4, "grace.join=0", "grace.floor=1")
    run_until(nodes, 2)
    back_up(nodes, 3)
    run_until(nodes, 3)
    restore(nodes, 3)
    nodes.start([3])
    nodes.wait(lambda: nodes.metric(3, "dflc_phase_seconds_count", phase="train"), "its training")
    assert not any(path.stat().st_size > 100 for path in nodes.home(3).glob("journal/*3.wal"))
    nodes.start([0, 1, 2])
    assert nodes.rejoin(3) > 3 + 3
    assert "only observe" in nodes.log(3)
    is_whole(nodes)


@pytest.mark.parametrize("arguments", [(), ("--recover",)])
def test_all_homes_from_one_moment_simply_run(cluster, arguments):
    nodes = cluster(4)
    run_until(nodes, 2)
    back_up(nodes, *range(4))
    run_until(nodes, 4)
    restore(nodes, *range(4))
    run_until(nodes, 5, *arguments)
    assert [nodes.alarms(index) for index in range(4)] == [[]] * 4


def test_too_many_old_copies_stop_with_the_way_out_and_nothing_is_lost(cluster):
    nodes = cluster(4, "grace.floor=600", "grace.join=600")
    run_until(nodes, 2)
    back_up(nodes, 0, 1)
    nodes.start([0, 1, 2])
    nodes.start([3], "--set=site.seconds=600", "--byzantine=delay:from=3,seconds=600")

    def voters():
        marks = Segment.read(nodes.home(2) / f"journal/{3:012}.wal").marks
        return {peer for peer, mark in marks.items() if mark.round == 3 and mark.entries}

    nodes.wait(lambda: voters() >= {0, 1}, "their votes in round 3")
    nodes.kill(0, 1, 3)
    for index in (0, 1):
        shutil.copytree(nodes.home(index), nodes.folder / f"newest{index}")
    restore(nodes, 0, 1)
    nodes.start([0, 1, 3], "--rounds=4")
    assert nodes.statuses([0, 1]) == [1, 1]
    for index in range(4):
        nodes.wait(lambda i=index: "--from HOME" in nodes.log(i), "the way out")
    for index in (0, 1):
        shutil.rmtree(nodes.home(index))
        (nodes.folder / f"newest{index}").rename(nodes.home(index))
    nodes.start([0, 1], "--rounds=4")
    nodes.reach(4)
    assert nodes.history()[-1]["excluded"] == []


def test_one_node_alone_goes_on_without_its_journal(cluster):
    nodes = cluster(1)
    run_until(nodes, 2)
    shutil.rmtree(nodes.home(0) / "journal")
    run_until(nodes, 4)
    assert len(nodes.history()) == 4


@pytest.mark.parametrize("index", [0, 3])
def test_a_second_copy_of_a_running_home_stops_and_the_first_goes_on(cluster, tmp_path, index):
    """Node0 only knocks, and node3 only dials."""
    nodes, port = cluster(4, PACED), free_ports(2)
    copy = shutil.copytree(nodes.home(index), tmp_path / "copy")
    nodes.start()
    nodes.reach(2)
    (log := nodes.folder / "node9.log").touch()
    elsewhere = [f"--set=listen=127.0.0.1:{port}", f"--set=http.port={port + 1}"]
    nodes.processes[9] = Forked(["run", str(copy), *elsewhere], str(log))
    assert nodes.statuses([9]) == [1]
    assert "another copy of this home is running" in nodes.alarms(9)[-1]
    nodes.rejoin(index)
    is_whole(nodes)
    assert "lost node" not in nodes.log(index)


def test_a_backup_replaces_nothing_else_and_a_restore_takes_nothing_else(cluster, tmp_path):
    nodes = cluster(2)
    back_up(nodes, 0)
    whole = (backup := nodes.folder / "0.tar").read_bytes()
    for target in (backup, nodes.home(1) / "keys.json"):
        assert "not a backup of this home" in command("backup", nodes.home(1), target).said
    assert "not empty" in command("restore", backup, nodes.home(0)).said
    with tarfile.open(
        escaping := tmp_path / "out.tar", "w", pax_headers={"dflc.format": "1"}
    ) as tar:
        tar.addfile(tarfile.TarInfo("../../outside"), io.BytesIO())
    backup.write_bytes(whole[: len(whole) // 2])
    for bad in (backup, escaping, nodes.folder / "genesis.json"):
        assert "not a whole backup" in command("restore", bad, tmp_path / "new").said
    assert not (tmp_path / "new").exists() and not (tmp_path / "outside").exists()


def test_a_file_system_without_locks_is_named_and_can_be_read(cluster, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    home = Home(cluster(1).home(0))
    for module in (fcntl, os):
        monkeypatch.setattr(module, "lockf", refuse)
    with pytest.raises(UsageError, match=r"has no locks .* -o flock"), home.locked():
        pass
    assert "not running" in command("status", home.path).said
