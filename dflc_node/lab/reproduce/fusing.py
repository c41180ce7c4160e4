"""Measuring the fusion paper's network and the classical rules. Each function is one cell."""

from math import ceil
from time import perf_counter

import torch

from dflc_node.display.tables import Row
from dflc_node.lab.reproduce import published
from dflc_node.tasks.devices import choose_device
from fusion_models import (
    Bayes,
    HardIsolation,
    Majority,
    Mixture,
    Optimum,
    Rule,
    Scenario,
    SoftIsolation,
    Windows,
    equilibrium,
    generate,
    score,
    table_rows,
)
from fusion_models.rules.bayes import hypothesis_bits
from fusion_models.scenarios import Law
from fusion_models.training import BATCH, EPOCHS, train

TRAINED_ON = 0.8  # of a class's samples
TESTS = 3040  # windows: the size of the paper's test set on the global set
_FEASIBLE = 10  # bits of a hypothesis, up to which the limit is worked out


def learnt(law: Law, samples: int, steps: int | None) -> list[Row]:
    """The network on new windows, beside majority, and the limit or what other liars do to it."""
    network, cost = _trained(law, samples, steps)
    test, scenarios = generate(law, TESTS, 1), law.parts()[0]
    started = perf_counter()
    network.probabilities(test.reports)
    cost["inference_seconds"] = perf_counter() - started
    rows = [
        {"rule": "network", **_scores(network, test), **cost},
        {"rule": "majority", **_scores(Majority(), test)},
    ]
    if scenarios[0].identities == "fixed":
        others = Mixture(scenarios=tuple(s.model_copy(update={"cast": 1}) for s in scenarios))
        rows += [{"rule": "network, other liars", **_scores(network, generate(others, TESTS, 1))}]
    elif hypothesis_bits(law) <= _FEASIBLE:
        by_bit = _scores(Bayes(law), test)
        by_window = _scores(Optimum(law), test) | {name: by_bit[name] for name in ("loss", "ber")}
        rows += [{"rule": "Bayes limit", **by_window}]
    return rows


def beside_the_paper(law: Law, samples: int, steps: int | None) -> list[Row]:
    network, *others = learnt(law, samples, steps)
    return [network | published.GLOBAL_SET, *others]


def table_network(window: int, protocol: Row, steps: int | None) -> list[Row]:
    """One network for all rows."""
    rows = table_rows(20, window, **protocol)
    network, _ = _trained(Mixture(scenarios=tuple(rows.values())), 200, steps)
    return [
        _table_cell(window, name, "network", _scores(network, generate(row, TESTS, 1)))
        for name, row in rows.items()
    ]


def table_rules(name: str, row: Scenario, windows: int) -> list[Row]:
    """HardIS takes the tolerance that is best on other windows than it is measured on."""
    tuning, test, m = generate(row, windows // 4, 0), generate(row, windows, 1), row.window
    tolerances = (HardIsolation(mismatches / m) for mismatches in range(1, m // 2 + 1))
    hard = min(tolerances, key=lambda rule: _scores(rule, tuning)["ber"])
    rules = {"Maj": Majority(), "HardIS": hard, "SoftIS": SoftIsolation(row)}
    found = {rule: _scores(rules[rule], test) for rule in rules}
    if row.identities == "fresh":  # which is what OPT and its game assume
        found["OPT"] = {"ber": equilibrium(row, windows // (2 * m), 1).error}
    return [_table_cell(m, name, rule, scores) for rule, scores in found.items()]


def _table_cell(window: int, name: str, rule: str, scores: Row) -> Row:
    theirs = published.TABLES[window][rule][list(table_rows()).index(name)]
    return {"row": name, "rule": rule, **scores, "published_ber": theirs}


def _trained(law: Law, samples: int, steps: int | None) -> tuple[Rule, Row]:
    """By the paper's recipe, in as many of its epochs as come nearest to `steps`."""
    torch.set_num_threads(1)
    each, device = round(TRAINED_ON * samples), choose_device("auto")
    batches = ceil(each * len(law.parts()[0]) / BATCH)
    epochs = min(max(round(steps / batches), 1), EPOCHS) if steps else EPOCHS
    started = perf_counter()
    network = train("paper", law, epochs=epochs, samples=each, device=device)
    return network, {"epochs": epochs, "device": device, "train_seconds": perf_counter() - started}


def _scores(rule: Rule, test: Windows) -> Row:
    scores = score(rule.probabilities(test.reports), test.states)
    return {name: estimate.value for name, estimate in scores._asdict().items()}
