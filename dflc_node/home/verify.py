"""Checking all that a home holds, signatures included."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice

from dflc_node.errors import DamageError
from dflc_node.home.certified import check_proof, last_final
from dflc_node.home.damage import check_kept_models, find_damage
from dflc_node.home.home import Home
from dflc_node.home.links import LINKS, read_links
from dflc_node.ledger.certificates import RECENT, is_chain
from dflc_node.ledger.genesis import Genesis
from dflc_node.ledger.state import State
from dflc_node.storage import disk
from dflc_node.storage.blobs import read_blob
from dflc_node.storage.ledger import Ledger
from dflc_node.wire.messages import Certificate


def verify_home(home: Home, genesis: Genesis) -> tuple[State, Certificate | None]:
    """Check every state and certificate in the ledger, and every model and payload that is kept."""
    if all(genesis.digest != own.digest for own in home.genesis.lineage):
        raise DamageError(f"{home.path} belongs to another cluster than that genesis")
    ledger, damage = find_damage(home)
    if damage:
        raise DamageError(damage)
    _check_ledger(home.genesis, ledger)
    for own in home.genesis.lineage:
        if own.previous and own.handover:
            _check_upgrade(home, own.previous, own.handover)
    check_kept_models(home, ledger)
    _check_other_blobs(home)
    return last_final(home, ledger)


def _check_upgrade(home: Home, previous: Genesis, last: State) -> None:
    ledger = home.ledger(previous)
    if damage := ledger.shortfall(0):
        raise DamageError(f"{damage}; copy that file from another member's home")
    _check_ledger(previous, ledger)
    check_proof(previous, [last], read_links(home).get(last.digest), home.path / LINKS)
    if any(state.digest != last.digest for state in ledger.states(last.round, last.round)):
        raise DamageError(f"{ledger.path}: round {last.round} is not what was certified")


def _check_ledger(genesis: Genesis, ledger: Ledger) -> None:
    with ThreadPoolExecutor(os.cpu_count()) as threads:  # checking signatures releases the GIL
        claims = _walk(ledger)
        while batch := list(islice(claims, 4096)):
            parts = [batch[start : start + 128] for start in range(0, len(batch), 128)]
            list(threads.map(partial(_check_signatures, genesis, ledger), parts))


def _walk(ledger: Ledger) -> Iterator[Certificate]:
    """Check the chain. Yield each certificate, for its signatures."""
    recent = [ledger.first]
    for entry in ledger.entries():
        if isinstance(entry, Certificate):
            if (entry.round, entry.state) not in ((state.round, state.digest) for state in recent):
                raise DamageError(f"{ledger.path}: round {entry.round} is not what was certified")
            yield entry
        elif is_chain((recent[-1], entry)):
            recent = [*recent[1 - RECENT :], entry]
        else:
            raise DamageError(f"{ledger.path}: round {entry.round} does not follow from the last")


def _check_signatures(genesis: Genesis, ledger: Ledger, certificates: list[Certificate]) -> None:
    for certificate in certificates:
        if not genesis.membership.valid_certificate(certificate):
            raise DamageError(
                f"{ledger.path}: round {certificate.round} lacks the valid signatures of "
                f"{genesis.membership.quorums.one_honest} different members"
            )


def _check_other_blobs(home: Home) -> None:
    """Those that no state needs any more."""
    for path in (home.path / disk.BLOBS).glob("[0-9a-f]" * 64):
        try:
            read_blob(path, bytes.fromhex(path.name))
        except DamageError:
            if path.exists():  # or a running node has pruned it
                raise
