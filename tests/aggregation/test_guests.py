"""What becomes of an update that the core leaves out. Node 3 is the unusual one."""

import numpy as np
import pytest

from dflc_node.aggregation.reasons import Reason
from dflc_node.aggregation.reports import BLIND, CERTAIN, HELPS, WHOLE, Report
from tests.aggregation.driver import Driver


class Federation:
    """Three sites that pull one way, and one that adds a subject of its own."""

    def __init__(self, nodes=4, **settings):
        self.driver = Driver("d2ts", nodes, **settings)
        self.nodes, (self.shared, self.subject) = nodes, self.driver.noise(2)

    def run(self, own, accepts=WHOLE, rounds=12, triggers=0, **options):
        """`own` makes an unusual update from the round, and `accepts` may go by the witness."""

        def report(witness):
            said = accepts(witness) if callable(accepts) else accepts
            seen = bytes([0] * 3 + [triggers] * (self.nodes - 3))
            return Report(b"" if said is None else bytes([said] * self.nodes), seen)

        self.steps = []
        for round in range(rounds):
            vectors = self.shared + 0.2 * self.driver.noise(self.nodes)
            vectors[self.nodes - (self.nodes - 1) // 3 :] = own(round)
            vectors *= 0.97**round
            self.updates, self.verdict, step = self.driver(vectors, reports=report, **options)
            self.steps.append(step / 0.97**round)
        return self

    def learnt(self):
        """How much of the subject the last step holds. Under the mean that is 0.25."""
        return self.steps[-1] @ self.subject


def taught(accepts=WHOLE, **options):
    federation = Federation()
    return federation.run(lambda _: federation.subject, accepts, **options)


def test_a_site_with_a_subject_of_its_own_counts_a_round_later():
    federation = taught()
    assert abs(federation.steps[0] @ federation.subject) < 0.06
    assert federation.learnt() == pytest.approx(0.25, abs=0.04)
    assert federation.verdict.weights[3] < 0.01
    assert federation.verdict.guests[3].counted > 0.9


def test_the_strict_rule_has_no_guests():
    federation = Federation(guests=False)
    federation.run(lambda _: federation.subject)
    assert abs(federation.learnt()) < 0.03
    assert (federation.verdict.guests, federation.driver.past.course) == ({}, None)


def test_a_part_is_refused_by_f_plus_one_witnesses_and_not_by_f():
    assert taught(lambda witness: WHOLE * (witness != 0)).learnt() > 0.2
    refused = taught(lambda witness: WHOLE * (witness > 1))
    assert abs(refused.learnt()) < 0.03
    assert refused.verdict.guests[3].reasons == Reason.HARMS


def test_a_guest_is_no_witness_for_itself_and_cannot_be_one_against():
    assert taught(lambda witness: WHOLE * (witness not in (0, 3))).learnt() > 0.2


def test_a_part_that_nobody_could_try_counts_for_a_third_and_does_not_dwindle():
    counted = taught(None, rounds=20).verdict.guests[3].counted
    assert counted == pytest.approx(BLIND / WHOLE, abs=0.05)


def test_a_guest_may_add_to_the_model_but_not_undo_it():
    federation = Federation()
    federation.run(lambda round: 0.8 * federation.subject - 0.6 * 1.04**round * federation.shared)
    assert federation.learnt() > 0.3
    assert federation.steps[-1] @ federation.shared > 0.55


def test_a_node_that_turns_to_reversing_the_rest_has_no_part():
    federation = Federation()
    federation.run(lambda round: federation.shared * (1 if round < 9 else -1))
    assert (federation.verdict.guests, federation.verdict.weights[3] < 0.01) == ({}, True)


def test_a_guests_weight_is_what_is_left_of_its_update():
    federation = Federation()
    federation.run(lambda round: 0.8 * federation.subject - 0.6 * 1.04**round * federation.shared)
    guest = federation.verdict.guests[3]
    assert 0.6 * guest.added.own < guest.weight < 0.9 * guest.added.own


def test_a_large_site_gets_a_long_reach_only_while_it_helps_the_witnesses():
    def learnt(accepts):
        federation = Federation()
        return federation.run(lambda _: 100 * federation.subject, accepts).learnt()

    assert learnt(WHOLE) < 1.3 < 6 < learnt(HELPS)


@pytest.mark.parametrize(("accepts", "bound"), [(WHOLE, 2.1), (HELPS, 9.1)])
@pytest.mark.parametrize("nodes", [4, 10])
def test_all_guests_together_keep_within_the_bound_on_a_step(nodes, accepts, bound):
    federation = Federation(nodes)
    subjects = federation.subject + 0.8 * federation.driver.noise((nodes - 1) // 3)
    federation.run(lambda _: 1e6 * subjects, accepts)
    honest = np.linalg.norm(federation.shared) * 1.03 / 0.97  # of the round before
    assert 0.9 * honest < np.linalg.norm(federation.steps, axis=1).max() < bound * honest


def test_noise_gets_no_more_than_a_members_length():
    federation = Federation()
    federation.run(lambda _: 10 * federation.driver.noise())
    assert federation.verdict.guests[3].added.own < 0.04


def test_a_node_that_runs_with_the_model_is_no_guest():
    federation = Federation()
    federation.run(lambda round: federation.subject + federation.shared * (0.1 * round - 1))
    assert Reason.RUNAWAY in Reason(int(federation.verdict.reasons[3]))
    assert abs(federation.learnt()) < 0.03


def test_a_node_that_seems_to_teach_a_trigger_is_no_guest():
    federation = taught(triggers=CERTAIN)
    assert Reason.TRIGGER in Reason(int(federation.verdict.reasons[3]))
    assert abs(federation.learnt()) < 0.03


def test_a_late_update_has_to_pass_the_witnesses_however_usual_it_looks():
    federation = Federation()
    federation.run(lambda _: federation.shared + 0.2 * federation.subject, 0, ages={3: 2})
    assert federation.verdict.weights[3] == federation.verdict.guests[3].added.own == 0


def test_the_course_is_dropped_once_there_are_no_guests():
    federation = taught()
    assert federation.driver.past.course is not None
    federation.run(lambda _: federation.shared + 0.2 * federation.driver.noise(), rounds=45)
    assert federation.driver.past.course is None
