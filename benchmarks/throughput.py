"""Seconds a round with no training. Arguments: cases such as 4,11.8 or 4,11.8,broadcast=coded."""

import sys

from benchmarks.rounds import cluster, timed

for case in sys.argv[1:] or ("4,0.25", "4,11.8", "4,45", "13,0.25", "4,11.8,broadcast=coded"):
    count, megabytes, *settings = case.split(",")
    with cluster(int(count), f"task.megabytes={megabytes}", *settings) as nodes:
        nodes.start()
        seconds, lines = timed(nodes, 10 if float(megabytes) > 1 else 30)
        whole = sum(len(line["subset"]) == int(count) for line in lines)
        print(
            f"{case:24} {seconds:.3f} s a round; {whole} of {len(lines)} subsets whole", flush=True
        )
