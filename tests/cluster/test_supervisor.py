"""When a run is over, and what its supervisor hears."""

import json
import signal
import socket

import pytest

from dflc_node import DflcError
from dflc_node.cluster import supervisor as supervising
from dflc_node.cluster.records import Tail
from dflc_node.cluster.supervisor import Agreement
from dflc_node.node import supervision
from tests.system.test_report import line

SLOW = {"site.seconds": 0.05}


def rounds_of(supervisor):
    for news in supervisor.follow():
        yield from (item.record.round for item in news if isinstance(item, Agreement))


def test_the_others_go_on_without_a_killed_node_and_then_the_run_fails(create):
    with create(4, SLOW | {"grace.floor": 0}).supervisor() as supervisor:
        rounds, killed = rounds_of(supervisor), supervisor.nodes[2]
        next(round for round in rounds if killed.last)
        killed.process.kill()
        next(round for round in rounds if killed.status and round > killed.last.round + 2)
        supervisor.stop()
        with pytest.raises(DflcError, match="node2 was stopped by a signal"):
            list(rounds)


def test_a_crash_beside_an_attacker_ends_the_run(create, monkeypatch):
    monkeypatch.setattr(supervising, "STRANDED_SECONDS", 10**6)
    supervisor = create(4, SLOW).supervisor(10**6, byzantine={3: "silent:from=3"})
    with supervisor, pytest.raises(DflcError, match="node0 was stopped by a signal"):
        for _ in rounds_of(supervisor):
            supervisor.nodes[0].process.kill()


def test_a_frozen_node_holds_up_no_record_and_stranded_nodes_end_the_run(create, monkeypatch):
    monkeypatch.setattr(supervising, "LAG_SECONDS", 0)
    monkeypatch.setattr(supervising, "STRANDED_SECONDS", 0)
    with create(4, SLOW | {"grace.floor": 0}).supervisor() as supervisor:
        rounds, (*others, frozen) = rounds_of(supervisor), supervisor.nodes
        next(round for round in rounds if all(node.last for node in supervisor.nodes))
        frozen.process.send_signal(signal.SIGSTOP)
        next(round for round in rounds if round > frozen.last.round + 2)
        frozen.process.send_signal(signal.SIGCONT)
        for node in others[:2]:
            node.process.terminate()  # without `rounds`, they exit with status 0
        with pytest.raises(DflcError, match="cannot go on, since more than 1"):
            list(rounds)


def test_too_many_silent_nodes_end_the_run(create, monkeypatch):
    monkeypatch.setattr(supervising, "STRANDED_SECONDS", 0)
    with pytest.raises(DflcError, match="node0 cannot go on"):
        list(create(2).run(3, byzantine={1: "silent"}))


def test_a_run_that_trains_nothing_fails_after_its_last_record(create):
    records, cluster = [], create(1)
    with pytest.raises(DflcError, match="round 2 is final, but the model has not changed"):
        records.extend(cluster.run(2, byzantine={0: "scale:factor=0"}))
    assert [record.round for record in records] == [1, 2]


def test_a_run_that_mends_its_records_yields_only_the_new_ones(create, caplog):
    cluster = create(1)
    list(cluster.run(3))
    path = cluster.path / "node0/rounds.jsonl"
    path.write_text(path.read_text().replace('"round":2', "damage"))
    assert [record.round for record in cluster.run(5)] == [4, 5]
    assert "is mended" in caplog.text


def test_a_file_that_is_replaced_or_cut_is_still_followed(tmp_path):
    def text(*rounds):
        return "".join(json.dumps(line(round)) + "\n" for round in rounds)

    def new():
        return [record.round for record in tail.read()]

    tail = Tail(path := tmp_path / "rounds.jsonl")
    assert new() == []
    path.write_text(text(1) + "damage\n" * 99 + '{"round": 9')
    assert new() == [1]
    path.write_text(text(1) + "damage\n" * 99 + text(2))
    assert new() == [2]
    (tmp_path / "mended").write_text(text(*range(1, 9)))
    (tmp_path / "mended").replace(path)
    assert (new(), new()) == ([*range(1, 9)], [])
    tail.close()


def test_a_node_never_waits_for_its_supervisor_and_keeps_room_for_its_failure(monkeypatch):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, theirs:
        monkeypatch.setattr(supervision, "_channel", theirs)
        for _ in range(5000):
            supervision.tell("warning", "x" * 100)
        supervision.tell("failed", "\0" * 10**6 + "the end")
        theirs.close()
        *warnings, last = map(json.loads, iter(lambda: ours.recv(supervision.MAX_PACKET), b""))
    assert warnings and last["event"] == "failed" and last["text"].endswith("the end")
