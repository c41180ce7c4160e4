"""How a round grows with N and the model, beside the cost model. Name the parts to run."""

import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import psutil

from benchmarks.rounds import cluster, timed
from dflc_node.lab.bench.measure import measure
from dflc_node.node.host import cores

TMPFS = Path("/dev/shm")
LINK = 200e6 / 8  # bytes a second


def predicted(nodes, megabytes, link=float("inf")):
    """The model of docs/benchmarks.md, for nodes that share this machine and one link."""
    cpu = (3 + 1.6 * nodes + megabytes * (1.3 + 1.8 * nodes)) / 1000
    return nodes * cpu / cores() + nodes * (nodes - 1) * megabytes * 1e6 / 4 / link


def show(nodes, megabytes, found, link=float("inf")):
    guess = predicted(nodes, megabytes, link)
    print(
        f"N = {nodes}, {megabytes} MB: {found.seconds:.3f} s ({guess:.3f} predicted), "
        f"{found.memory / 1e6:.0f} MB, {found.included:.0%} of updates",
        flush=True,
    )


def sizes():
    for nodes, megabytes, rounds in ((4, 45, 4), (4, 150, 3), (4, 450, 2), (25, 0.25, 5)):
        show(nodes, megabytes, measure(nodes, megabytes, rounds=rounds, folder=TMPFS))


def crowd():
    """`nan` and `silent` make every round vote their proposals down, in four more waves."""
    flags = ["sign-flip", "scale", "noise", "equivocate", "conflicting-votes", "nan", "silent"]
    for mix in (flags[:4], flags):
        byzantine = {43 + index: [mix[index % len(mix)]] for index in range(21)}
        print(*mix)
        show(64, 0.25, measure(64, 0.25, rounds=6, folder=TMPFS, byzantine=byzantine))


def narrow():
    """In a network namespace of its own, whose loopback is limited. It needs root and iproute2."""
    limit = f"tc qdisc add dev lo root tbf rate {LINK * 8:.0f} burst 256kb latency 100ms"
    script = f'ip link set lo up && {limit} && exec "$0" -m benchmarks.scaling _narrow'
    subprocess.run(["unshare", "--net", "sh", "-c", script, sys.executable], check=True)


def _narrow():
    show(4, 11.8, measure(4, 11.8, rounds=5, folder=TMPFS), LINK)


def fsyncs():
    """With every fsync made to take 0.2 s, a round's time counts those that it waits for."""
    slow = (
        "import os, runpy, time; sync = os.fsync; os.fsync = lambda f: time.sleep(0.2) or sync(f)"
    )
    command = [sys.executable, "-c", f"{slow}; runpy.run_module('dflc_node', run_name='__main__')"]
    with patch("tests.system.harness.DFLC", command), cluster(4, "task.megabytes=0.25") as nodes:
        nodes.start()
        print(f"{timed(nodes, 10)[0] / 0.2:.1f} fsyncs in a row")


def endurance():
    with cluster(4, "task.megabytes=1.2", "grace.join=0") as nodes:
        nodes.start([0, 1, 2])
        for round in (100, 550, 1000):
            nodes.reach(round, [0], 600)
            du = ["du", "-sb", "--exclude=ledger", "--exclude=rounds.jsonl", nodes.home(0)]
            stored = int(subprocess.run(du, capture_output=True).stdout.split()[0])
            memory = psutil.Process(nodes.processes[0].pid).memory_info().rss
            print(f"round {round}: {memory / 1e6:.1f} MB of memory, {stored / 1e6:.1f} MB on disk")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("sizes", "crowd", "narrow", "fsyncs", "endurance"):
        globals()[part]()
