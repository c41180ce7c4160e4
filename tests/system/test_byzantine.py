"""Every flag really misbehaves: the honest side sees it, or has to work round it."""

from itertools import combinations

import pytest

from dflc_node.byzantine.catalogue import AGAINST_THE_MODEL, KINDS
from dflc_node.home.home import Home
from dflc_node.ledger.payload import Payloads
from dflc_node.storage.blobs import read_blob

HONEST = (0, 1, 2)
AGAINST_CONSENSUS = ["nan", *(name for name in KINDS if name not in AGAINST_THE_MODEL)]


def attacked(cluster, *flags, settings=()):
    nodes = cluster(4, *settings)
    nodes.start([3], *(f"--byzantine={flag}" for flag in flags))
    nodes.start(HONEST)
    return nodes


def goes_on(nodes, honest=HONEST):
    nodes.reach(max(map(nodes.round, honest)) + 3, honest)
    history = nodes.history(honest)
    assert not set(history[-1]["excluded"]) & set(honest)
    for index in honest:
        assert nodes.processes[index].poll() is None
        assert "Traceback" not in nodes.log(index)
        assert not any(nodes.metric(index, "dflc_faults_total", peer=peer) for peer in honest)
    return history


@pytest.mark.parametrize(
    ("broadcast", "faults"),
    [
        ("direct", {"nan": "bad_payload", "garbage": "malformed"}),
        ("direct", {"false-accusation": "false_accusation", "flood": "flood"}),
        ("direct", {"bad-fragments": "bad_fragment", "bad-checkpoint": "conflicting_vote"}),
        ("direct", {"conflicting-votes": "conflicting_vote"}),
        ("direct", {"bad-coin": "bad_coin"}),
        ("coded", {"equivocate": "equivocation", "flood": "flood"}),
        ("coded", {"bad-fragments": "bad_fragment"}),
        ("coded", {"nan": "bad_payload"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "+".join(value),
)
def test_a_fault_is_counted_and_logged_once(cluster, broadcast, faults):
    nodes = attacked(cluster, *faults, settings=[f"broadcast={broadcast}"])
    for kind in faults.values():

        def seen(kind=kind):
            return any(nodes.metric(i, "dflc_faults_total", peer=3, kind=kind) for i in HONEST)

        nodes.wait(seen, kind)
    goes_on(nodes)
    for index in HONEST:
        blamed = [line.split(" ", 3)[3].split("(")[0] for line in nodes.alarms(index)]
        blamed = [line for line in blamed if line.startswith("node3")]
        assert len(blamed) == len(set(blamed))


def test_a_withheld_payload_is_repaired(cluster):
    nodes = attacked(cluster, "withhold", settings=["task.megabytes=3"])
    nodes.wait(lambda: nodes.metric(0, "dflc_repairs_total") >= 2, "repairs")
    assert any(3 in line["subset"] for line in goes_on(nodes))


@pytest.mark.parametrize("flag", ["silent:from=3", "delay:from=3,seconds=30"])
def test_a_node_that_is_not_heard_is_left_out_from_its_round_on(cluster, flag):
    nodes = attacked(cluster, flag, settings=["grace.floor=1"])
    nodes.reach(2, HONEST)
    history = goes_on(nodes)
    assert 3 in history[0]["subset"] + history[1]["subset"]
    assert not any(3 in line["subset"] for line in history[2:])


def test_a_lie_about_the_delay_does_not_move_the_agreed_one(cluster):
    nodes = attacked(cluster, "lie-delay")
    nodes.rejoin(3)
    goes_on(nodes)
    nodes.kill(0)
    home = Home(nodes.home(0))
    state = home.ledger().state(home.ledger().height)
    lie = read_blob(home.path / "blobs" / state.latest[3].hex(), state.latest[3])
    assert Payloads(home.genesis).read(lie).trailer.delay == 3_600_000 > 100 * state.delay


@pytest.mark.parametrize(("flag", "most"), [("sign-flip", 0.01), ("scale", 8 / 100)])
def test_a_poisoner_loses_its_weight(cluster, flag, most):
    """A scaled update that helps the others passes for a large site's, up to eight lengths."""
    nodes = attacked(cluster, f"{flag}:from=3", settings=["grace.floor=30"])
    nodes.reach(10, HONEST)
    history = goes_on(nodes)
    assert history[1]["weights"][3] > 0.2
    assert history[9]["weights"][3] < most


@pytest.mark.soak
@pytest.mark.parametrize("broadcast", ["direct", "coded"])
@pytest.mark.parametrize("pair", list(combinations(AGAINST_CONSENSUS, 2)), ids="+".join)
def test_any_two_flags_at_once(cluster, pair, broadcast):
    """One attacker has both flags, and the other takes them up in the third round."""
    nodes, honest = cluster(7, f"broadcast={broadcast}"), (0, 2, 3, 4, 6)
    nodes.start([1], *(f"--byzantine={flag}" for flag in pair))
    nodes.start([5], *(f"--byzantine={flag}:from=3" for flag in pair))
    nodes.start(honest)
    nodes.reach(3, honest)
    goes_on(nodes, honest)
    assert "Traceback" not in nodes.log(1) + nodes.log(5)
