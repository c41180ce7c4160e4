"""Crashes, absences and damage. None may end in an equivocation or a second history."""

import random
import resource
import shutil
import signal
import time

import pytest

from dflc_node.home.home import Home
from dflc_node.storage.records import preamble
from dflc_node.wire.frames import encode
from dflc_node.wire.messages import Term
from tests.system.harness import dflc, one_line

PACED = "site.seconds=0.05"


def is_whole(nodes):
    nodes.reach(max(map(nodes.round, range(nodes.count))) + 3)
    assert nodes.history()[-1]["excluded"] == []
    for index in range(nodes.count):
        assert "Traceback" not in nodes.log(index)
        assert not any(" WARNING node" in line for line in nodes.alarms(index)), nodes.alarms(index)


@pytest.mark.parametrize(
    ("kills", "broadcast"),
    [
        (14, "direct"),
        (8, "coded"),
        pytest.param(200, "direct", marks=[pytest.mark.soak, pytest.mark.timeout(1800)]),
        pytest.param(200, "coded", marks=[pytest.mark.soak, pytest.mark.timeout(1800)]),
    ],
)
def test_kill_9_at_random_moments(cluster, kills, broadcast):
    nodes, rng = cluster(4, "task.megabytes=1.5", f"broadcast={broadcast}"), random.Random(kills)
    nodes.start()
    for number in range(kills):
        victims = rng.sample(range(4), 4 if number % 7 == 3 else rng.choice((1, 1, 1, 2)))
        if rng.random() < 0.8:  # otherwise the last victims are still starting
            nodes.reach(max(map(nodes.round, range(4))) + 1)
        time.sleep(rng.uniform(0, 0.3))
        nodes.kill(*victims)
        nodes.start(victims)
    is_whole(nodes)
    assert not any("observe" in nodes.log(index) for index in range(4))
    assert dflc("verify", nodes.home(0)).returncode == 0


def test_a_cluster_that_crashes_during_a_grace_finishes_the_round(cluster):
    """After the restart, the quorum that ends the wait for node3 comes from the journals."""
    nodes = cluster(4, "grace.join=0", "grace.floor=3")
    nodes.start([0, 1, 2], "--set=peer_timeout=3")
    nodes.start([3], "--byzantine=delay:seconds=600")

    def accepted_all(index):
        segment = (nodes.home(index) / "journal/000000000001.wal").read_bytes()
        return all(encode(Term(1, proposer, 1)) in segment for proposer in range(3))

    nodes.wait(lambda: all(map(accepted_all, range(3))), "the quorum")
    nodes.kill(0, 1, 2, 3)
    nodes.start([0, 1, 2])
    nodes.reach(2, [0, 1, 2])
    assert nodes.history([0, 1, 2])[0]["subset"] == [0, 1, 2]


def test_a_node_that_was_long_away_rejoins_after_one_checkpoint(cluster):
    nodes = cluster(4, "grace.floor=2")
    nodes.start()
    nodes.reach(2)
    nodes.kill(3)
    nodes.reach(nodes.round(3) + 200, [0])
    nodes.start([3])
    back = nodes.rejoin(3)
    (fetched,) = (line for line in nodes.log(3).splitlines() if "caught up" in line)
    assert back <= int(fetched.split()[-1]) + 3
    is_whole(nodes)


def test_f_nodes_catch_up_at_once_past_a_false_checkpoint(cluster):
    """The liar is the only peer that the two can reach at first."""
    nodes = cluster(7, PACED, "grace.join=0")
    nodes.start([0], "--byzantine=bad-checkpoint")
    nodes.start([1, 2, 3, 4])
    nodes.reach(6, range(5))
    nodes.signal(signal.SIGSTOP, 1, 2, 3, 4)
    nodes.start([5, 6], "--set=peer_timeout=3")
    nodes.wait(lambda: all("false checkpoint" in nodes.log(i) for i in (5, 6)), "the refusal")
    nodes.signal(signal.SIGCONT, 1, 2, 3, 4)
    nodes.reach(nodes.rejoin(5, 1), [5])
    nodes.reach(nodes.rejoin(6, 1), [6])
    assert nodes.history(range(1, 7))[-1]["excluded"] == []


def test_a_source_that_drips_holds_nobody_up_and_is_named(cluster):
    """Rounds need node3, since node2 is down. At first it can reach only the dripper."""
    nodes = cluster(4, "task.megabytes=4", "grace.join=0", "site.seconds=0.1")
    nodes.start([0, 2])
    nodes.start([1], "--byzantine=drip:seconds=3")
    nodes.reach(5, [0, 1, 2])
    nodes.kill(2)
    nodes.signal(signal.SIGSTOP, 0)
    nodes.start([3], "--set=peer_timeout=3")
    nodes.wait(lambda: any(nodes.home(3).glob("blobs/partial-*")), "the first drop")
    nodes.signal(signal.SIGCONT, 0)
    nodes.rejoin(3)
    nodes.wait(lambda: nodes.metric(3, "dflc_faults_total", peer=1, kind="slow_source"), "blame")
    assert nodes.metric(3, "dflc_faults_total", peer=0, kind="bad_checkpoint") == 0
    assert not any(nodes.home(3).glob("blobs/partial-*"))


def test_a_frozen_node_is_noticed_and_catches_up(cluster):
    nodes = cluster(4, PACED, "peer_timeout=3")
    nodes.start()
    nodes.reach(2)
    nodes.signal(signal.SIGSTOP, 1)
    nodes.wait(lambda: "lost node1: nothing came" in nodes.log(0), "the heartbeat")
    nodes.reach(nodes.round(0) + 5, [0])
    nodes.signal(signal.SIGCONT, 1)
    nodes.rejoin(1)
    is_whole(nodes)


def flip(path, place):
    data = bytearray(path.read_bytes())
    data[place] ^= 1
    path.write_bytes(data)


def used_segments(home):
    return [path for path in home.glob("journal/*.wal") if path.stat().st_size > 100]


def tear_the_tail(home):
    for segment in used_segments(home):
        whole = segment.read_bytes()
        segment.write_bytes(whole + whole[len(preamble("journal")) :][:30])


def corrupt_the_journal(home):
    for segment in home.glob("journal/*.wal"):
        flip(segment, 0)


def corrupt_the_checkpoint(home):
    ledger = Home(home).ledger()
    flip(home / "blobs" / ledger.state(ledger.height).model.hex(), 1000)


DAMAGE = {
    "torn tail": tear_the_tail,
    "corrupt journal": corrupt_the_journal,
    "deleted journal": lambda home: shutil.rmtree(home / "journal"),
    "corrupt checkpoint": corrupt_the_checkpoint,
    "corrupt ledger": lambda home: flip(home / "ledger", 200),
    "deleted rounds.jsonl": lambda home: (home / "rounds.jsonl").unlink(),
}


def test_a_damaged_home_recovers(cluster):
    nodes = cluster(4, PACED)
    nodes.start()
    for name, damage in DAMAGE.items():
        nodes.reach(nodes.rejoin(2) + 2)
        nodes.kill(2)
        damage(nodes.home(2))
        warnings = nodes.log(2).count("only observe")
        nodes.start([2])
        nodes.reach(nodes.round(0) + 3)
        nodes.reach(nodes.rejoin(2))
        if name not in ("torn tail", "deleted rounds.jsonl"):
            assert nodes.log(2).count("only observe") == warnings + 1, name
    is_whole(nodes)
    assert dflc("verify", nodes.home(2)).returncode == 0


def test_a_failed_write_stops_the_node_and_loses_nothing(cluster):
    """A limit on file size stands in for a full disk: the ledger grows until a write fails."""
    nodes = cluster(4, "task.megabytes=0.004")
    nodes.start([0, 1, 2])
    nodes.start([3], preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)))
    assert nodes.statuses([3]) == [1]
    assert nodes.alarms(3)[-1].startswith(f"dflc: cannot write to {nodes.home(3)}")
    nodes.start([3])
    nodes.rejoin(3)
    is_whole(nodes)


def test_a_home_runs_once_and_stops_cleanly(cluster):
    nodes = cluster(1, PACED)
    for arguments, status in (((), 0), (("--rounds", 10**6), 128 + signal.SIGTERM)):
        nodes.start(None, *arguments)
        nodes.reach(nodes.round(0) + 2)
        pid = nodes.processes[0].pid
        assert f"already running (pid {pid})" in one_line(dflc("run", nodes.home(0)), 1)
        nodes.signal(signal.SIGTERM, 0)
        assert nodes.statuses() == [status]
    assert nodes.alarms(0) == []
    assert len(nodes.history()) >= 4
