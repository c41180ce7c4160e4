"""`Cluster`, on the synthetic task."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Lock

import numpy as np
import psutil
import pytest

from dflc_node import Cluster, DflcError
from dflc_node.cluster.arguments import assignments
from dflc_node.home.export import verify_export
from dflc_node.home.settings import split
from tests.system.harness import gone, until


def test_a_cluster_trains_exports_and_reports(create, tmp_path):
    cluster = create(4, {"grace.floor": 60, "grace.join": 600})
    assert (cluster.round, cluster.history()) == (0, [])
    records = list(cluster.run(rounds=6, byzantine={0: ["sign-flip", "scale:factor=3"]}))
    assert [record.round for record in records] == [1, 2, 3, 4, 5, 6]
    assert records[-1].trust[0] < 0.6 < min(records[-1].trust[1:])
    assert records[-1].metrics["loss"] < records[0].metrics["loss"]
    assert cluster.history() == records
    assert cluster.history(2)[-1].time != records[-1].time

    assert (cluster.status()["node"], cluster.status(3)["round"]) == (1, 6)
    state, _ = verify_export(cluster.export(tmp_path / "m.safetensors"), cluster.genesis)
    assert state.model.hex() == records[-1].model
    assert "scale from round 1" in cluster.report().read_text()
    assert repr(cluster).endswith("4 nodes, task synthetic, round 6, stopped>")


def test_leaving_the_loop_stops_the_nodes_and_the_next_run_goes_on(create, caplog):
    cluster = create(1, {"site.seconds": 0.02})
    with pytest.raises(KeyboardInterrupt):
        for _ in cluster.run():
            node = psutil.Process(cluster.status()["pid"])
            with pytest.raises(DflcError, match="running already"):
                cluster.run()
            raise KeyboardInterrupt
    assert gone(node) and not cluster.running

    done = len(cluster.history())
    again = Cluster.open(cluster.path)
    assert [record.round for record in again.run(done + 2)] == [done + 1, done + 2]
    assert list(again.run(1)) == []
    assert "round 1 is final already" in caplog.text
    again.run(done + 3)
    assert "loop over it" in caplog.text


def test_it_runs_in_a_thread_with_an_event_loop_and_another_thread_can_stop_it(create):
    cluster, seen = create(1, {"site.seconds": 0.02}), []

    async def cell():
        for record in cluster.run():
            seen.append(record)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(asyncio.run, cell())
        until(lambda: seen or running.done())
        cluster.stop()
        running.result()
    assert seen == cluster.history()


def test_no_node_outlives_a_killed_script_even_if_a_fork_of_it_does(create):
    cluster = create(1, {"site.seconds": 0.02})
    script = (
        "import os, sys, dflc_node\n"
        "records = dflc_node.Cluster.open(sys.argv[1]).run()\n"
        "next(records)\n"
        "if os.fork(): print(flush=True)\n"
        "sys.stdin.read(); os._exit(0)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, cluster.path], **pipes) as python:
        python.stdout.readline()
        node = psutil.Process(cluster.status()["pid"])
        os.kill(python.pid, signal.SIGKILL)
        until(lambda: gone(node))


def test_a_node_s_cause_is_raised(create):
    cluster = create(1)
    port = cluster.homes[0].settings().http.port
    with socket.create_server(("127.0.0.1", port)), pytest.raises(DflcError, match=r"node0: port"):
        list(cluster.run(1))


def test_settings_keep_their_types():
    values = {"a": "1", "b": 1, "c": 1.0, "d": True, "e": " null ", "F": [1, "2"], "g": {"h": None}}
    converted = {"path": Path("x"), "number": np.float32(0.5), "pair": (1, 2)}
    agreed, local = split(assignments({"task": values, "site": converted, "seed": np.int64(3)}))
    assert repr(agreed) == repr({"task": values, "seed": 3})
    assert local == {"site": {"path": "x", "number": 0.5, "pair": [1, 2]}}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"nodes": 0}, "nodes cannot be 0"),
        ({"nodes": "4"}, "nodes cannot be '4'"),
        ({"task": 3}, "task cannot be a int"),
        ({"task": "visoin"}, "no task 'visoin'"),
        ({"task": partial(print, Lock())}, "cannot be sent"),
        ({"settings": {"treads": 1}}, "did you mean threads"),
        ({"settings": {"task.megabytes": float("nan")}}, "cannot hold nan"),
        ({"settings": {"site.x": {1: 2}}}, "text keys"),
        ({"settings": [("seed", 1)]}, "takes a dictionary"),
        ({"hosts": ["127.0.0.1"]}, "1 hosts for 4 nodes"),
    ],
)
def test_a_mistake_in_create_leaves_nothing(tmp_path, arguments, cause):
    with pytest.raises(DflcError, match=cause):
        Cluster.create(tmp_path / "run", **{"task": "synthetic"} | arguments)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"rounds": 0}, "rounds cannot be 0"),
        ({"byzantine": "silent"}, "dictionary by node"),
        ({"byzantine": {9: "silent"}}, "no such home"),
        ({"byzantine": {0: "lie"}}, "choose from"),
        ({"byzantine": {0: "backdoor"}}, "fusion or vision"),
        ({"settings": {"codec": "int16"}}, "is agreed"),
    ],
)
def test_a_mistake_in_run_is_raised_before_the_loop(create, arguments, cause):
    with pytest.raises(DflcError, match=cause):
        create(1).run(**arguments)


def test_creating_a_cluster_twice_points_to_open(create):
    genesis = create(1).genesis.digest
    with pytest.raises(DflcError, match=r"go on with Cluster\.open") as raised:
        create(1)
    assert Cluster.open(str(raised.value).split()[0]).genesis.digest == genesis


def test_the_api_is_imported_on_first_use_and_without_torch():
    script = (
        "import sys, dflc_node; assert 'numpy' not in sys.modules\n"
        "from dflc_node import Cluster, simulate; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
