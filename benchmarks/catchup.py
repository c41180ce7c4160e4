"""How soon a node that was away is in the subset again. Arguments: cases of megabytes,rounds."""

import sys
import time

from benchmarks.rounds import cluster

for case in sys.argv[1:] or ("0.25,200", "45,5"):
    megabytes, away = case.split(",")
    with cluster(4, f"task.megabytes={megabytes}") as nodes:
        nodes.start()
        nodes.reach(2)
        nodes.kill(3)
        nodes.reach(nodes.round(3) + int(away), [0], patience=600)
        started = time.monotonic()
        nodes.start([3])
        back = nodes.rejoin(3)
        seconds, log = time.monotonic() - started, nodes.log(3).splitlines()
        fetched = [int(line.split()[-1]) for line in log if "caught up" in line]
        print(
            f"{megabytes} MB, away {away} rounds: fetched rounds {fetched}, in the subset of round "
            f"{back}, {seconds:.1f} s after its start",
            flush=True,
        )
