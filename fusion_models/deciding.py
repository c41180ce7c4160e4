"""Applying a rule to a run of steps of any length, and judging its sources by the outcome."""

from typing import NamedTuple

import numpy as np

from fusion_models.arrays import Floats, FusionError, Indices, Reports, Votes
from fusion_models.reading import ReportFile
from fusion_models.rules.rule import Rule, SparseRule


class Sources(NamedTuple):
    reports: Indices
    reliability: Floats  # the mean of its chances to be right about a 0 and about a 1


def decide_steps(rule: Rule, reports: Reports, window: int) -> Floats:
    """For (steps, sensors). A last window that is short borrows steps from the one before it."""
    whole, rest = divmod(len(reports), window)
    if not whole:
        raise FusionError(f"there are {len(reports)} steps, and a window needs {window}; add more")
    found = rule.probabilities(reports[: whole * window].reshape(whole, window, -1)).ravel()
    return np.r_[found, rule.probabilities(reports[-window:])[-rest:]] if rest else found


def decide_file(rule: Rule, file: ReportFile, window: int | None = None) -> Floats:
    """P(state = 1) for each item. Without `window`, the whole file is one."""
    count = len(file.items)
    if not len(file.item):
        return np.full(count, 0.5)
    if not isinstance(rule, SparseRule):
        rule.check(window or count, len(file.sources))
        return decide_steps(rule, file.dense(), window or count)
    window, sources = min(window or count, count), len(file.sources)
    voters, voter = np.unique(file.item // window * sources + file.source, return_inverse=True)
    votes = Votes(
        file.item, voter, 2 * file.report - 1, voters // sources, -(-count // window), window
    )
    return np.where(np.bincount(file.item, minlength=count), rule.of_votes(votes)[:count], 0.5)


def judge_sources(file: ReportFile, probabilities: Floats) -> Sources:
    """A source that is right less than half of the time looks inverted."""
    count, belief = len(file.sources), probabilities[file.item]
    made = np.bincount(file.source, minlength=count)
    right = [
        (np.bincount(file.source, state * said, count) + 0.5)
        / (np.bincount(file.source, state, count) + 1)
        for state, said in ((belief, file.report), (1 - belief, 1 - file.report))
    ]
    return Sources(made, (right[0] + right[1]) / 2)


def labelled_windows(file: ReportFile, window: int) -> tuple[Reports, Floats]:
    """The file cut into whole windows, without those in which a state is not given."""
    if file.items and np.isnan(file.states).all():
        raise FusionError("the reports have no labels; add a column `state` with the truth")
    count, sources = len(file.items) // window, len(file.sources)
    states = file.states[: count * window].reshape(count, window)
    known = ~np.isnan(states).any(axis=1)
    if file.items and not known.any():
        raise FusionError(f"the reports hold no whole window of {window} labelled steps; add more")
    return file.dense()[: count * window].reshape(count, window, sources)[known], states[known]
