"""How well waiting includes slower nodes. Arguments: slow, long or both."""

import ctypes
import os
import signal
import sys
import threading
import time

from benchmarks.rounds import cluster, timed


def slow():
    """The fusion task, with node3 ten times slower than the rest.

    The three others share the cores, so the round to compare with is theirs with node3 dead.
    """
    with cluster(4, "grace.join=0", task="fusion") as nodes:
        nodes.start([0, 1, 2])
        usual, _ = timed(nodes, 3, warm_up=2)
        nodes.start([3])
        nodes.rejoin(3)
        done = threading.Event()
        speed = min(len(os.sched_getaffinity(0)) / 3, 1) / 10
        throttle = threading.Thread(target=_throttle, args=(nodes.processes[3], speed, done))
        throttle.start()
        try:
            seconds, lines = timed(nodes, 30, warm_up=2)
        finally:
            done.set()
            throttle.join()
        share = sum(line["weights"][3] > 0 for line in lines) / len(lines)
        print(f"its update is in {share:.0%} of subsets; {seconds:.2f} s a round, not {usual:.2f}")


def _throttle(process, cores, done):
    """Stop and continue the whole process, so that aggregation and TLS are slowed too."""
    clock = ctypes.c_int()
    ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock))
    credit, used, now = 0.0, time.clock_gettime(clock.value), time.monotonic()
    while not done.is_set():
        process.send_signal(signal.SIGCONT if credit > 0 else signal.SIGSTOP)
        time.sleep(0.002)
        credit += used - (used := time.clock_gettime(clock.value))
        credit -= (now - (now := time.monotonic())) * cores
        credit = min(credit, 0.004)  # idle time cannot be saved up


def long():
    """Training that takes minutes."""
    with cluster(4, "site.seconds=150") as nodes:
        nodes.start()
        nodes.reach(1, patience=300)
        lost = sum(nodes.log(i).count("lost node") for i in range(4))
        print(f"{lost} connections lost, {sum(len(nodes.alarms(i)) for i in range(4))} warnings")


for name in sys.argv[1:] or ("slow", "long"):
    {"slow": slow, "long": long}[name]()
