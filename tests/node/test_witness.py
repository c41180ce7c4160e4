"""What a node reports on the guests, and what that may cost."""

import logging
import math
from dataclasses import replace

import numpy as np
import pytest

from dflc_node.aggregation.layout import Weights
from dflc_node.aggregation.reports import HELPS, UNTRIED, WHOLE
from dflc_node.home.settings import Local
from dflc_node.ledger.transition import Transition
from dflc_node.node.rounds import witness
from dflc_node.node.rounds.witness import RECENT, Witness, accepted
from dflc_node.tasks.measuring import as_loss
from dflc_node.tasks.own import TaskError
from dflc_node.tasks.task import Site
from dflc_node.wire.blobs import in_memory

AXES = np.eye(8, 400, dtype=np.float32)


class Bench:
    """Node 0 as a witness. Nodes 5 and 6 of seven are guests, and each loss takes a second."""

    public = None

    def __init__(self, founded, monkeypatch, loss, **local):
        self.founded = founded(Weights({"w": np.zeros(400, np.float32)}, {}), 7)
        self.transition = Transition(self.founded.genesis, in_memory)
        self.snapshot, self.draft = self.founded.first, np.zeros(400, np.float32)
        self.measure, self.now = loss, 0.0
        monkeypatch.setattr(witness, "monotonic", lambda: self.now)
        settings = Local.model_construct(task="own.py:make", **local)
        site = replace(Site(0, 7, "cpu", 0, {}), train_seed=local.get("train_seed"))
        self.witness = Witness(self.transition, site, settings, self, self.draft.data.cast("B"))

    def round(self, trained):
        shrunk, write = 0.9**self.snapshot.state.round, self.transition.payloads.write_change
        sent = {n: in_memory(write(shrunk * AXES[max(n - 4, 0)], 1)) for n in range(7)}
        self.snapshot = self.transition.apply(self.snapshot, sent)
        self.load(self.snapshot.blobs[self.snapshot.state.model])
        agreed = self.held.tolist()
        report = self.witness.report(self.snapshot, trained)
        assert self.held.tolist() == agreed
        return list(report.accepts[5:])

    def load(self, model):
        self.held = self.founded.layout.flat(model.data)

    def load_draft(self):
        self.held = self.draft

    def loss(self, round):
        self.now += 1
        return self.measure(self.held)


@pytest.fixture
def bench(founded, monkeypatch):
    return lambda loss, **local: Bench(founded, monkeypatch, loss, **local)


def likes_five(weights):
    return float(10 - weights[1] + 1000 * weights[2])


def test_a_witness_tells_a_part_that_helps_from_one_that_harms(bench):
    assert bench(likes_five).round(trained=100) == [HELPS, 0]


@pytest.mark.parametrize(
    ("base", "loss", "expected"),
    [(2, 1.9, HELPS), (2, 2.1, WHOLE), (2, 2.5, 12), (-2, -1.5, 12), (2, math.nan, 0), (0, 1, 0)],
)
def test_a_part_is_cut_to_the_tolerance(base, loss, expected):
    assert accepted(base, loss, allowed=0.1 * abs(base)) == expected


@pytest.mark.parametrize(
    ("blank", "rise", "whole"), [(2, 0.03, True), (0.1, 0.03, False), (1e6, 1, False)]
)
def test_a_loss_near_zero_still_leaves_room_by_the_loss_of_a_blank_model(bench, blank, rise, whole):
    node = bench(lambda weights: 1e-4 + rise * (weights[1] > 0.01) if weights.any() else blank)
    assert (node.round(trained=100)[0] == WHOLE) == whole


@pytest.mark.parametrize("trained", [0.5, 4, 12, 100])
def test_trials_take_a_fifth_of_the_training_time_and_every_guest_gets_its_turn(bench, trained):
    node = bench(likes_five)
    reports = [node.round(trained) for _ in range(60)]
    assert node.now <= 0.2 * 60 * trained + 3  # a trial that has begun is finished
    assert all(set(said) - {UNTRIED} for said in zip(*reports, strict=True))


def test_a_part_that_shrinks_the_weights_is_refused_whatever_the_loss_says(bench):
    node = bench(lambda _: 1.0)
    node.snapshot = node.transition.apply(
        node.snapshot,
        dict.fromkeys(range(7), in_memory(node.transition.payloads.write_change(-9 * AXES[1], 1))),
    )
    assert [node.round(trained=100) for _ in range(12)][-1] == [0, WHOLE]


def test_a_report_is_repeated_only_while_it_is_recent(bench):
    node = bench(likes_five)
    node.round(trained=100)
    assert [node.round(0)[0] for _ in range(RECENT + 1)] == [HELPS] * RECENT + [UNTRIED]


def test_a_run_that_must_repeat_has_no_time_limit(bench):
    assert bench(likes_five, train_seed=0).round(trained=0) == [HELPS, 0]


def test_a_site_that_is_no_witness_never_measures_its_loss(bench):
    node = bench(likes_five, witness=False)
    assert (node.round(trained=100), node.now) == ([UNTRIED] * 2, 0)


def test_a_task_with_no_loss_or_a_failing_one_reports_nothing_and_goes_on(bench, caplog):
    def failing(_):
        raise TaskError("no batch")

    assert bench(lambda _: None).round(trained=100) == [UNTRIED] * 2
    node = bench(failing)
    assert [node.round(trained=100) for _ in range(2)] == [[UNTRIED] * 2] * 2
    assert [record.levelno for record in caplog.records] == [logging.ERROR]


@pytest.mark.parametrize(
    ("metrics", "loss"),
    [
        ({"accuracy": 0.9, "val_loss": 0.4}, 0.4),
        ({"loss": 0.0, "Accuracy": 90.0}, 0.12),
        ({"auc": 0.9, "RMSE": 3.0}, 3.0),
        ({"number": 3.0}, None),
    ],
)
def test_a_metric_stands_in_for_a_loss_by_its_name(metrics, loss):
    assert as_loss(metrics) == pytest.approx(loss)
