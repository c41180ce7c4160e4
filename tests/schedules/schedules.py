"""One seed, one whole run: who is Byzantine, how events are ordered, and who crashes when."""

import random

from tests.schedules.network import SimulatedNetwork
from tests.schedules.schedulers import SCHEDULERS

# A run's cost grows with the cube of N, and small clusters have the tightest quorums.
SIZES = {4: 58, 5: 12, 6: 7, 7: 16, 8: 3, 9: 2, 10: 2}
MISHAPS = ("none", "none", "none", "reconnects", "crashes", "blackouts", "restores")


def describe(seed):
    rng = random.Random(f"schedule {seed}")
    nodes = rng.choices(list(SIZES), list(SIZES.values()))[0]
    faulty = (nodes - 1) // 3
    return {
        "nodes": nodes,
        "byzantine": rng.choice((faulty, faulty, faulty, rng.randint(0, faulty))),
        "broadcast": rng.choice(("direct", "coded")),
        "scheduler": rng.choice(list(SCHEDULERS)),
        "rounds": rng.choice((1, 1, 2, 2, 4) if nodes == 4 else (1, 1, 1, 2)),
        "mishaps": rng.choice(MISHAPS),
    }


def run_schedule(seed, **overrides):
    """Raises, naming the seed, if any claim fails."""
    settings = describe(seed) | overrides
    try:
        mishaps = settings["mishaps"]
        if mishaps == "restores":  # a restored node counts among the F
            settings["byzantine"] = min(settings["byzantine"], (settings["nodes"] - 1) // 3 - 1)
        network = SimulatedNetwork(
            seed=seed, **{k: v for k, v in settings.items() if k != "mishaps"}
        )
        if mishaps == "restores":
            _back_up_and_restore(network)
        for _ in range(network.rng.randint(1, 5) if mishaps not in ("none", "restores") else 0):
            _run_a_while(network)
            _mishap(network, mishaps)
        network.run_to_end()
    except Exception as error:
        changed = "".join(f" {key}={value}" for key, value in overrides.items())
        error.add_note(f"{settings}\nReplay: python -m tests.schedules --seed {seed}{changed}")
        raise
    return network


def _run_a_while(network):
    stop = network.events + network.rng.randrange(3 * network.rounds * network.quorums.nodes**3)
    network.run_until(lambda: network.events >= stop)


def _back_up_and_restore(network):
    """Of one node, stopped or as `dflc backup` copies a running one. Others may be down for it."""
    rng, network.marks_lead = network.rng, True
    node, *others = rng.sample(network.honest, rng.randint(1, len(network.honest)))
    _run_a_while(network)
    if stopped := rng.random() < 0.5:
        network.crash(node.index)
    backup = node.disk.copy()
    if stopped:
        network.restart(node.index)
    else:
        backup.standing = backup.standing._replace(doubted=True)
    _run_a_while(network)
    for victim in (node, *others):
        network.crash(victim.index)
    network.restore(node.index, backup)
    for victim in rng.sample((node, *others), 1 + len(others)):
        network.restart(victim.index)
        _run_a_while(network)
    network.counted["restores"] += 1


def _mishap(network, kind):
    rng, honest = network.rng, [node.index for node in network.honest]
    if kind == "reconnects":
        pairs = [rng.sample(range(network.quorums.nodes), 2) for _ in honest[1:]]
        for pair in pairs:
            network.cut(*pair)
        _run_a_while(network)
        for pair in pairs:
            network.cut(*pair)
            network.connect(*pair)
    else:
        victims = rng.sample(honest, len(honest) if kind == "blackouts" else rng.randint(1, 2))
        for victim in victims:
            network.crash(victim)
        for victim in victims:
            if rng.random() < 0.3:
                _run_a_while(network)
            network.restart(victim)
    network.counted[kind] += 1
    # An impatient node fetches a checkpoint although its round might still finish.
    network.catch_up(rng.choice(network.honest))
