"""Run many schedules on all cores, or replay one."""

import argparse
import gc
import time
from collections import Counter
from functools import partial
from multiprocessing import Pool

from tests.schedules.schedules import describe, run_schedule


def tally(fixed, seed):
    settings, network = describe(seed) | fixed, run_schedule(seed, **fixed)
    reached = [*network.counted, *(f"fault {fault}" for fault in {f for _, f in network.faults})]
    kinds = [f"N={settings['nodes']:02}", settings["broadcast"], settings["scheduler"]]
    return Counter([*kinds, *reached, *["exclusion"] * bool(network.history[-1].proofs)])


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.schedules", description=__doc__)
    parser.add_argument("--count", type=int, default=100_000, help="how many schedules")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seed", type=int, help="replay this one")
    parser.add_argument("--processes", type=int, help="default: one for each core")
    parser.add_argument("fixed", nargs="*", metavar="KEY=VALUE", help="such as nodes=7")
    arguments = parser.parse_args()
    pairs = (text.split("=") for text in arguments.fixed)
    fixed = {key: int(value) if value.isdigit() else value for key, value in pairs}
    if arguments.seed is not None:
        arguments.first, arguments.count = arguments.seed, 1
    seeds, total, started = (
        range(arguments.first, arguments.first + arguments.count),
        Counter(),
        time.time(),
    )
    with Pool(arguments.processes, gc.set_threshold, (100_000,)) as pool:
        for done, counts in enumerate(pool.imap_unordered(partial(tally, fixed), seeds, 20), 1):
            total += counts
            if done % 5000 == 0:
                print(f"{done} schedules in {time.time() - started:.0f} s", flush=True)
    print(f"No violation in {len(seeds)} schedules ({time.time() - started:.0f} s). Those with:")
    for name, count in sorted(total.items()):
        print(f"{count:8} {name}")


if __name__ == "__main__":
    main()
