"""Where a home stands, read from its files. It works beside a running node."""

from contextlib import suppress
from typing import Any

from dflc_node.consensus.step import Standing
from dflc_node.errors import DamageError
from dflc_node.home.certified import last_final
from dflc_node.home.damage import find_damage
from dflc_node.home.health import Health
from dflc_node.home.home import Home
from dflc_node.ledger.progress import idle_rounds, why_idle
from dflc_node.ledger.state import State
from dflc_node.storage import disk, journal
from dflc_node.wire.messages import Certificate


def status(home: Home) -> dict[str, Any]:
    ledger, damage = find_damage(home)
    final, certificate = ledger.state(ledger.final), ledger.certificate
    pid, health = home.running(), Health.read(home.path)
    standing = Standing(doubted=True)
    with suppress(DamageError):  # which `damage` names
        final, certificate = last_final(home, ledger)
        standing = journal.read_standing(home.path / disk.JOURNAL)
    idle = idle_rounds(ledger.states, final)
    return describe(
        home,
        pid,
        final,
        certificate,
        recovering=standing.doubted or standing.observing > final.round,
        frozen=why_idle(final, idle) if idle else (pid and health.waiting) or None,
        failing=health.failing,
        damage=damage,
    )


def describe(
    home: Home,
    pid: int | None,
    final: State,
    certificate: Certificate | None,
    *,
    recovering: bool,
    frozen: str | None,
    failing: str | None,
    damage: str | None,
) -> dict[str, Any]:
    """The last three are None, or say what is wrong."""
    ids = home.genesis.membership.ids
    return {
        "node": ids[home.index],
        "nodes": home.genesis.membership.quorums.nodes,
        "task": home.genesis.start.task,
        "genesis": home.genesis.digest.hex(),
        "format": home.genesis.document.format,
        "running": pid is not None,
        "pid": pid,
        "recovering": recovering,
        "frozen": frozen,
        "failing": failing,
        "damage": damage,
        "guests": {},
        **final.summary(ids),
        "signers": [ids[seat] for seat, _ in certificate.signatures] if certificate else [],
    }
