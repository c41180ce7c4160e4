from itertools import combinations

import pytest

from dflc_node.consensus import coin
from tests.schedules.keys import Keyring, keyring

COINS = keyring(7).coins


def toss(name, nodes):
    return COINS[0].combine({node: COINS[node].share(name) for node in nodes})


def test_any_f_plus_one_shares_give_the_same_coin():
    for epoch in (2, 5, 8):
        name = COINS[0].name(1, 0, epoch)
        assert len({toss(name, nodes) for nodes in combinations(range(7), 3)}) == 1


def test_the_coin_is_fair_and_f_shares_do_not_give_it():
    names = [COINS[0].name(round, 0, 2) for round in range(200)]
    assert 70 < sum(toss(name, (0, 1, 2)) for name in names) < 130
    assert 70 < sum(toss(name, (0, 1, 2)) == toss(name, (0, 1)) for name in names) < 130


@pytest.mark.parametrize("place", [0, 31, 32, 63, 64, 95])
def test_a_changed_share_is_invalid(place):
    name = COINS[0].name(1, 0, 2)
    share = bytearray(COINS[3].share(name))
    assert COINS[0].valid(name, 3, bytes(share))
    share[place] ^= 1
    assert not COINS[0].valid(name, 3, bytes(share))


def test_degenerate_shares_are_invalid_and_raise_nothing():
    name, identity = COINS[0].name(1, 0, 2), coin.to_bytes(1)
    for share in (bytes(96), b"\xff" * 96, identity * 3):
        assert not COINS[0].valid(name, 3, share)


def test_a_share_holds_for_one_node_round_proposer_and_epoch():
    share = COINS[3].share(COINS[3].name(1, 0, 2))
    assert not COINS[0].valid(COINS[0].name(1, 0, 2), 4, share)
    for where in ((2, 0, 2), (1, 1, 2), (1, 0, 5)):
        assert not COINS[0].valid(COINS[0].name(*where), 3, share)


def test_a_coin_name_does_not_repeat_after_a_membership_change():
    assert Keyring(4, 0).coins[0].name(1, 0, 2) != Keyring(4, 1).coins[0].name(1, 0, 2)
