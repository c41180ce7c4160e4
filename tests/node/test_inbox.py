from dflc_node.node.driver.inbox import SENDER_BUDGET, Inbox
from dflc_node.wire import frames
from dflc_node.wire.messages import Aux


def test_equal_votes_are_handled_once_and_with_their_own_senders():
    first, second, third = (Aux(1, proposer, 0, 1) for proposer in range(3))
    inbox, wave = Inbox("trust"), frames.encode([first, second])
    assert inbox.join(1, wave) == 0
    inbox.put(1, [first, second], wave)
    assert inbox.join(2, frames.encode([first, second])) == 2
    inbox.put(3, [second, third])
    assert list(inbox.take()) == [({1, 2}, first), ({1, 2, 3}, second), ({3}, third)]


def test_only_a_sender_over_its_budget_is_held_up_and_loses_nothing():
    inbox, flood = Inbox("trust"), [Aux(round, 0, 0, 1) for round in range(SENDER_BUDGET)]
    inbox.put(1, flood)
    inbox.put(2, [Aux(1, 1, 0, 1)])
    assert (inbox.is_full(1), inbox.is_full(2)) == (True, False)
    handled = [*inbox.take(), *inbox.take()]
    assert [vote for senders, vote in handled if senders == {1}] == flood
    assert not inbox.is_full(1)
