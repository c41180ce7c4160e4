"""Mistakes get one line, and interruptions leave nothing behind."""

import json
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from dflc_node.byzantine.catalogue import KINDS
from tests.system.harness import DFLC, dflc, gone, one_line


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("run nowhere", "nowhere does not exist"),
        ("up nowhere", "nowhere does not exist"),
        ("run cluster0", "name one home"),
        ("run cluster0/node0 --set treads=2", "did you mean threads?"),
        ("run cluster0/node0 --set codec=int16", "`codec` is agreed"),
        ("run cluster0/node0 --byzantine lie", "choose from"),
        ("run cluster0/node0 --byzantine scale:factor=x", "factor cannot be 'x'"),
        ("run cluster0/node0 --rounds 0", "--rounds"),
        ("up cluster0 --byzantine 9=silent", "no such home"),
        ("up cluster0 --byzantine silent", "names no node"),
        ("init cluster0 --nodes 4", "not empty"),
        ("init new --nodes 129", "--nodes"),
        ("init new --nodes 4 --hosts a,b", "2 hosts for 4 nodes"),
        ("init new --nodes 4 --task visoin", "no task 'visoin'"),
        ("init new --nodes 4 --set codec=int4", "'int8' or 'int16'"),
        ("init new --nodes 4 --set task.megabytes=1", "no setting 'task.megabytes'"),
        ("report cluster0", "holds no finished round"),
        ("verify cluster0/genesis.json", "add --genesis"),
    ],
)
def test_a_mistake_gets_one_line(cluster, tmp_path, command, cause):
    cluster(1)
    assert cause in one_line(dflc(*command.split(), cwd=tmp_path), 2)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(("command", "offset"), [("run", 2), ("up", 3)])
def test_a_taken_port_gets_one_line(cluster, command, offset):
    nodes = cluster(2)
    with socket.create_server(("127.0.0.1", nodes.port + offset)):
        result = dflc(command, nodes.home(1) if command == "run" else nodes.folder)
    assert f"port {nodes.port + offset} on 127.0.0.1 is taken" in one_line(result, 1)


@pytest.mark.parametrize("same_keys", [False, True])
def test_a_peer_with_another_genesis_gets_one_line_on_each_side(cluster, same_keys):
    nodes = cluster(4, "grace.join=0", "site.seconds=0.1")
    if same_keys:
        path = nodes.home(2) / "genesis.json"
        path.write_text(path.read_text().replace('"int8"', '"int16"'))
    else:
        nodes.home(2).rename(nodes.folder / "own")
        cluster(4).home(2).rename(nodes.home(2))
        (nodes.folder / "own/node.toml").replace(nodes.home(2) / "node.toml")
    assert "another genesis" in one_line(dflc("up", nodes.folder), 2)
    nodes.start()
    nodes.wait(lambda: [nodes.log(i).count("refusing") for i in range(4)] == [1, 1, 3, 1], "lines")
    nodes.reach(nodes.round(0) + 10, [0])
    for index in (0, 1, 3):
        (line,) = (line for line in nodes.alarms(index) if "refusing" in line)
        assert "node2" in line and "another genesis" in line


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)]
)
def test_stopping_up_leaves_no_process_behind(cluster, number, status):
    nodes = cluster(4, "site.seconds=0.05")
    command = [*DFLC, "up", nodes.folder, "--rounds", "100000"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as up:
        try:
            nodes.reach(2)
            children = psutil.Process(up.pid).children(recursive=True)
        finally:
            up.send_signal(number)
        assert (up.wait(), up.stderr.read(), len(children)) == (status, b"", 4)

    assert number == signal.SIGKILL or all(map(gone, children))
    nodes.wait(lambda: all(map(gone, children)), "the nodes to stop")


def test_the_error_that_ends_a_node_is_json_if_its_log_is(cluster):
    nodes = cluster(1, "log_format=json")
    with socket.create_server(("127.0.0.1", nodes.port)):
        record = json.loads(dflc("run", nodes.home(0)).stderr)
        assert record["level"] == "critical"
        assert dflc("up", nodes.folder).stderr == f"dflc: node0: {record['message']}\n"


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_up_shows_rounds_and_warnings_however_the_nodes_log(cluster, log_format):
    nodes = cluster(1, "train_seed=1", f"log_format={log_format}")
    result = dflc("up", nodes.folder, "--rounds=3", "--set=log_level=warning")
    assert result.returncode == 0, result.stderr
    assert "\nround   3  model" in result.stdout
    assert result.stdout.startswith("node0 says: train_seed is set")


def test_help_lists_every_behaviour():
    for command in ("run", "up"):
        lines = dflc(command, "--help").stdout.splitlines()
        assert set(KINDS) <= {line.split()[0] for line in lines if line.strip()}


def test_a_fusion_home_is_read_without_torch(tmp_path):
    assert dflc("init", tmp_path, "--nodes", 1).returncode == 0
    home, model = tmp_path / "node0", tmp_path / "m.safetensors"
    for command in (["status", home, "--json"], ["export", home, model], ["verify", home]):
        traced = [sys.executable, "-X", "importtime", *DFLC[1:], *command]
        result = subprocess.run(traced, capture_output=True, text=True, check=True)
        assert "pydantic" in result.stderr and "torch" not in result.stderr
    assert json.loads(dflc("status", home, "--json").stdout)["round"] == 0


def test_bench_reports_what_the_nodes_really_did():
    result = dflc("bench", "--nodes=2", "--megabytes=2", "--rounds=20", "--json")
    found = json.loads(result.stdout)
    assert found["sent"] == pytest.approx(0.5e6, rel=0.25)  # one int8 update, to one peer
    assert found["written"] == pytest.approx(3.5e6, rel=0.25)  # two of those, model and history
    assert min(found["cpu"].values()) > 0
    assert found["seconds"] > 0 < found["floor_seconds"]
    assert 20e6 < found["memory"] < 500e6
