"""A task has a process of its own: it may do as it likes there, and the node outlasts it."""

import os
import signal
import sys
import tempfile
from pathlib import Path

import psutil

from tests.conftest import MLP
from tests.system.harness import DFLC, dflc
from tests.system.processes import all_gone, below, errors, workers

UNRULY = f"{Path(__file__).parent.parent}/tasks/own/unruly.py:make"
APART = "--set=train_limit=3600"  # gives the synthetic task a process, which needs no torch


def test_an_unruly_task_trains_is_started_again_and_leaves_nothing_behind(cluster, tmp_path):
    nodes, folder = cluster(1, f"site.notes={tmp_path}", task=UNRULY), Path.cwd()
    assert folder != Path("/")  # `init` has built the task too
    (tmp_path / "exited").unlink()
    result = dflc("run", "node0", "--rounds=2", cwd=nodes.folder)
    assert (result.returncode, "ERROR" in result.stderr) == (0, False), result.stderr
    assert (tmp_path / "exited").exists()

    with tempfile.TemporaryDirectory() as scratch:  # a short path, as sockets go in it
        ways = ("--set=site.segfault=3", "--set=site.exit=5", "--set=site.stick=7")
        nodes.start(None, *ways, prefix=["env", f"TMPDIR={scratch}"])
        note = tmp_path / "stuck"
        nodes.wait(lambda: note.exists() and note.read_text(), "the task to stick")
        nodes.reach(6)
        assert [line["weights"] for line in nodes.lines(0)] == [[1], [1], [0], [1], [0], [1]]
        assert [line.partition("update: ")[2] for line in errors(nodes, 0)] == [
            "the task's process was killed by SIGSEGV",
            "the task's process exited with status 7",
        ]
        assert 'unruly.py", line' in nodes.log(0)
        assert nodes.metric(0, "dflc_training_failures_total") == 2

        node, task = psutil.Process(nodes.processes[0].pid), workers(nodes, 0)[0]
        assert "libtorch" not in Path(f"/proc/{node.pid}/maps").read_text()
        assert not task.net_connections("inet")
        assert not [file for file in task.open_files() if file.path.endswith(("lock", "journal"))]
        assert os.readlink(f"/proc/{task.pid}/fd/0") == os.devnull  # noqa: PTH115
        # Its earlier processes are counted too, and each has imported torch.
        assert nodes.metric(0, "dflc_cpu_seconds_total", phase="train") > 2 * task.cpu_times().user
        assert nodes.metric(0, "dflc_process_cpu_seconds_total") > 2 * task.cpu_times().user
        assert nodes.metric(0, "dflc_process_resident_memory_bytes") > task.memory_info().rss

        processes, semaphore = below(nodes, 0), Path(note.read_text().strip())
        assert "sleep" in [process.name() for process in processes] and semaphore.exists()
        nodes.kill(0)
        nodes.wait(lambda: all_gone(processes), "the task's processes to end")
        assert not semaphore.exists() and not list(Path(scratch).iterdir())


def test_a_hung_task_is_one_failure_and_its_node_votes_meanwhile(cluster):
    switch = (  # the node's patience ends when the test says so, however busy the machine is
        "import signal, sys; from dflc_node.node.rounds import stalls; stalls.FLOOR = 600\n"
        "signal.signal(signal.SIGUSR1, lambda *_: setattr(stalls, 'FLOOR', 600 - stalls.FLOOR))\n"
        f"del sys.argv[1:{len(DFLC) + 1}]\n"
        "from dflc_node.cli.main import main; main()"
    )
    nodes = cluster(4, *MLP, "site.tests=10", "grace.join=600", task="vision")
    nodes.start([0], prefix=[sys.executable, "-c", switch])
    nodes.start([1, 2, 3])
    nodes.reach(2)
    (task,) = workers(nodes, 0)
    task.suspend()
    later = nodes.round(1) + 7
    nodes.wait(lambda: nodes.metric(0, "dflc_round") >= later, "rounds without the task")
    nodes.signal(signal.SIGUSR1, 0)
    nodes.wait(lambda: errors(nodes, 0), "the verdict")
    nodes.signal(signal.SIGUSR1, 0)
    nodes.rejoin(0, witness=1)
    assert all_gone([task])
    (error,) = errors(nodes, 0)
    assert "the task hung for" in error
    assert nodes.metric(0, "dflc_training_failures_total") == 1


def test_a_node_exits_after_its_last_round_although_its_task_hangs(cluster):
    nodes = cluster(4, "grace.join=600")
    nodes.start([0], "--rounds=3", APART)
    nodes.wait(lambda: "the task trains on" in nodes.log(0), "the task")
    processes = below(nodes, 0)
    workers(nodes, 0)[0].suspend()
    nodes.start([1, 2, 3], "--rounds=3")
    assert nodes.statuses() == [0] * 4
    assert len(nodes.history()) == 3 and all_gone(processes)


def test_a_task_killed_while_idle_comes_back_and_ctrl_c_gives_no_traceback(cluster):
    nodes = cluster(2)  # the other node never comes
    nodes.start([0], APART, start_new_session=True)
    nodes.wait(lambda: "starts after round" in nodes.log(0), "the start")
    (first,) = workers(nodes, 0)
    first.kill()
    nodes.wait(lambda: set(workers(nodes, 0)) - {first}, "a new process")
    assert "killed by SIGKILL, perhaps for lack of memory" in errors(nodes, 0)[0]
    processes = below(nodes, 0)
    os.killpg(nodes.processes[0].pid, signal.SIGINT)
    assert nodes.statuses() == [0]
    assert all_gone(processes) and "Traceback" not in nodes.log(0)


def test_a_slow_task_in_its_own_process_stops_at_the_deadline(cluster):
    nodes = cluster(4, "grace.floor=15", "grace.join=600")
    nodes.start([3], "--rounds=1", APART, "--set=site.seconds=3000")
    nodes.wait(lambda: nodes.metric(3, "dflc_device_info"), "the task")
    nodes.start([0, 1, 2], "--rounds=1", "--set=site.seconds=1")  # so the deadline comes later
    assert nodes.statuses() == [0] * 4
    assert nodes.history()[0]["weights"][3]
