"""What F faulty nodes cost, on rounds of about a second. Arguments: the cluster sizes."""

import signal
import sys

import psutil

from benchmarks.rounds import cluster, timed

ROUNDS = 12
CASES = {
    "none": None,
    "killed": signal.SIGKILL,
    "frozen": signal.SIGSTOP,
    "delay": "delay",
    "delay, just inside the grace": "delay:seconds=0.45",
    "delay by 5 s": "delay:seconds=5",
    "flood": "flood",
    "lie-delay": "lie-delay",
    "lie-delay and delay by 5 s": "lie-delay delay:seconds=5",
}


def measure(count, case):
    faulty = range(count - (count - 1) // 3, count)
    with cluster(count, "task.megabytes=1", "site.seconds=1") as nodes:
        nodes.start(range(faulty.start))
        flags = case.split() if isinstance(case, str) else ()
        nodes.start(faulty, *(f"--byzantine={flag}" for flag in flags))
        if isinstance(case, signal.Signals):
            nodes.reach(2)
            nodes.signal(case, *faulty)
            nodes.wait(lambda: nodes.log(0).count("lost node") == len(faulty), "the loss")
        seconds, _ = timed(nodes, ROUNDS, warm_up=2)
        return seconds, psutil.Process(nodes.processes[0].pid).memory_info().rss / 1e6


for count in map(int, sys.argv[1:] or (4, 7)):
    base = None
    for name, case in CASES.items():
        seconds, memory = measure(count, case)
        base = base or (seconds, memory)
        print(
            f"N={count} {name:30} {seconds:.2f} s a round ({seconds / base[0]:.2f}x)  "
            f"{memory:.0f} MB ({memory / base[1] - 1:+.0%})",
            flush=True,
        )
