"""The networks against the Bayes limit, and their speed. Name the parts to run."""

import sys
from itertools import product
from time import monotonic
from timeit import repeat

import numpy as np
import torch

from fusion_models import (
    Bayes,
    Majority,
    Model,
    generate,
    score,
    table_rows,
    train,
)


def error(rule, windows):
    return score(rule.probabilities(windows.reports), windows.states).ber.value


def show(*cells):
    print("|", " | ".join(c if isinstance(c, str) else f"{c:.3g}" for c in cells), "|", flush=True)


def networks():
    started = monotonic()
    equivariant = train()
    minutes = (monotonic() - started) / 60
    print(f"The equivariant network took {minutes:.1f} minutes. So does the paper's, for each m.")
    for m in (4, 10):
        contestants = equivariant, train("paper", window=m, minutes=minutes)
        excess = []
        for name, row in table_rows(20, m).items():
            test = generate(row, 80_000 // m, 1)
            limit, *found = (error(rule, test) for rule in (Bayes(row), *contestants))
            excess.append(np.subtract(found, limit))
            show(m, name, limit, *found)
        print("excess over Bayes: mean", np.mean(excess, 0), "worst", np.max(excess, 0))
    margins = []
    for n, m in product((10, 11, 15, 30, 55, 100), (4, 5, 7, 20, 50)):
        for name, row in table_rows(n, m).items():
            test = generate(row, max(300_000 // (n * m), 200), 1)
            margins.append((error(equivariant, test) - error(Majority(), test), n, m, name))
    print("worst against majority, of", len(margins), "cells:", max(margins))


def speed():
    torch.set_num_threads(1)
    row = table_rows()["k=40%"]
    print(f"generator: {1e6 / min(repeat(lambda: generate(row, 10**6), number=1)):,.0f} windows/s")
    for batch, kind in product((1, 4096), ("paper", "equivariant")):
        model, reports = Model.blank(kind, range(20, 21), range(4, 5)), generate(row, batch).reports
        calls = 200 if batch == 1 else 1
        seconds = min(repeat(lambda m=model, r=reports: m.decide(r), number=calls)) / calls
        print(f"{kind} at batch {batch}: {batch / seconds:,.0f} windows/s")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("networks", "speed"):
        globals()[part]()
