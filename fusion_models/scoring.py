"""Measuring fusion rules and models side by side."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

import fusion_models
from fusion_models import Estimate, FusionError, Rule, Scores, choosing, deciding, sets
from fusion_models.scenarios import Law

Results = dict[str, dict[str, Scores]]  # by scenario, then by rule
MAX_REPORTS = 2**30


class Contest:
    def __init__(
        self,
        model: Path | None,
        rules: Sequence[str],
        scenarios: list[str] | None,
        sensors: int | None,
        window: int | None,
    ) -> None:
        self._model = fusion_models.Model.load(model) if model else None
        self._names = rules
        self._scenarios = scenarios
        self._sensors = sensors
        self._window = window

    def on_generated(self, windows: int, seed: int) -> Results:
        """By default at the size nearest to the paper's that the model takes."""
        sizes = self._model.sensors if self._model else range(20, 21)
        sensors = self._sensors or min(max(20, sizes[0]), sizes[-1])
        window = self._window or (self._model.window_for(4) if self._model else 4)
        if sensors * window * windows > MAX_REPORTS:
            raise FusionError(f"that makes over {MAX_REPORTS:,} reports; ask for fewer --windows")
        laws = (sets.parse(text, sensors, window) for text in self._scenarios or ["table"])
        return {name: self._on(law, windows, seed) for each in laws for name, law in each.items()}

    def _on(self, law: Law, windows: int, seed: int) -> dict[str, Scores]:
        reports, states, _ = fusion_models.generate(law, windows, seed)
        found = choosing.compare(self._rules(lambda: law), reports, states, law)
        if "bayes" in found and any(s.identities == "fixed" for s in law.parts()[0]):
            found["bayes, not knowing who lies"] = found.pop("bayes")
        return found

    def on_file(self, path: Path) -> Results:
        file = fusion_models.read_reports(path)
        count, known = len(file.items), ~np.isnan(file.states)
        if not known.any():
            raise FusionError(f"{path} has no labels; add a column `state` with the truth")
        window = self._window or (self._model.window_for(count) if self._model else count)
        law = partial(sets.assumed, self._scenarios, len(file.sources), window)
        # Windows are scored whole if the labels allow it, and else each item is one.
        shape = (-1, window if known.all() and count % window == 0 and count > window else 1)
        truth, found = file.states[known].reshape(shape), {}
        for name, rule in (self._rules(law) | {"majority": fusion_models.Majority()}).items():
            decided = deciding.decide_file(rule, file, window)[known]
            found[name] = fusion_models.score(decided.reshape(shape), truth)
        return {path.name: found}

    def _rules(self, law: Callable[[], Law]) -> dict[str, Rule]:
        rules: dict[str, Rule] = {"model": self._model} if self._model else {}
        return rules | {name.lower(): choosing.rule_named(name, law) for name in self._names}


def as_tree(results: Results) -> object:
    return {
        scenario: {
            rule: {name: estimate._asdict() for name, estimate in scores._asdict().items()}
            for rule, scores in found.items()
        }
        for scenario, found in results.items()
    }


def as_rows(results: Results) -> Iterator[tuple[str, ...]]:
    """A table's titles, and then its rows."""
    yield "scenario", "rule", "BER", "P_e", "accuracy", "loss"
    for scenario, found in results.items():
        for rule, (loss, p_e, ber, accuracy) in found.items():
            yield scenario, rule, *map(_text, (ber, p_e, accuracy, loss))


def _text(estimate: Estimate) -> str:
    value, low, high = estimate
    return f"{value:.4f} ±{max(high - value, value - low):.4f}"
