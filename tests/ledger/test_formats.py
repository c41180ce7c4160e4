"""States and rules can grow without voiding what was certified."""

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from dflc_node.aggregation import selftest
from dflc_node.aggregation.classic import Mean
from dflc_node.aggregation.d2ts import core
from dflc_node.aggregation.layout import Weights
from dflc_node.aggregation.rules import RULES
from dflc_node.errors import DflcError
from dflc_node.ledger.state import State, decode_states, encode_states
from dflc_node.wire.blobs import tagged_hash
from dflc_node.wire.faults import FaultError

FIRST = State.first(b"g" * 32, b"m" * 32, 2)


def test_a_state_keeps_its_digest_under_a_release_with_other_fields():
    class Grown(State, frozen=True, tag=2):
        added: tuple[int, ...] = ()

    later = Grown.decode(FIRST.stored)
    assert (later.added, later.digest) == ((), FIRST.digest)
    child = replace(later, round=1, added=(1,))
    (passed_on,) = decode_states(encode_states([State.decode(child.stored)]))
    assert passed_on.digest == child.digest == tagged_hash(b"state", bytes(child.stored))


@pytest.mark.parametrize("change", [{"format": 3}, {"model": b"short"}, {"round": -1}])
def test_a_state_of_another_version_or_shape_is_refused(change):
    with pytest.raises(FaultError):
        decode_states(msgspec.msgpack.encode([msgspec.msgpack.decode(FIRST.stored) | change]))


def test_records_name_members_by_id_and_not_by_seat():
    state = replace(FIRST, subset=((1, bytes(32)),), weights=(0.25, 0.75))
    line = state.summary((0, 3))
    assert (line["subset"], line["weights"]) == ([3], [0.25, 0, 0, 0.75])


def test_only_a_change_to_its_own_rule_stops_a_cluster(founded, monkeypatch):
    genesis = founded(Weights({"w": np.ones(1)}, {})).genesis
    monkeypatch.setattr(selftest, "fingerprint", selftest.fingerprint.__wrapped__)
    monkeypatch.setitem(RULES, "new", Mean)
    genesis.check_rule()
    monkeypatch.setattr(core, "FULL", 0.89)
    with pytest.raises(DflcError, match="install the release that made the cluster"):
        genesis.check_rule()
