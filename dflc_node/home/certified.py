"""Finding a final model in a home, which may be running, damaged, or copied while it ran."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from dflc_node.errors import DamageError, UsageError
from dflc_node.home.home import Home
from dflc_node.home.links import read_links
from dflc_node.ledger.certificates import certifies, is_chain
from dflc_node.ledger.genesis import Genesis
from dflc_node.ledger.state import State
from dflc_node.storage import disk
from dflc_node.storage.ledger import Ledger
from dflc_node.wire.blobs import Blob
from dflc_node.wire.messages import Certificate


class Certified(NamedTuple):
    states: list[State]  # from the model's round to the certificate's
    certificate: Certificate | None  # None for the initial model, which the genesis names
    model: Blob
    genesis: Genesis  # under which it was certified


def final_model(home: Home, round: int | None = None) -> Certified:
    """The model of a final round, checked against its certificate.

    By default it is the last, or an error if that cannot be had: never an earlier one unasked.
    """
    known_final, ledger, first = home.known_final(), home.ledger(), home.genesis.state
    if home.genesis.previous and round is not None and round <= first.round:
        return _before_upgrade(home, home.genesis, round)
    while True:
        damage = ledger.shortfall(known_final)
        wanted = ledger.final if round is None else round
        if wanted > ledger.final and not damage:
            raise UsageError(f"round {wanted} is not final; the last that is, is {ledger.final}")
        try:
            if damage and round is None:
                raise DamageError(damage)
            if home.genesis.previous and wanted == first.round:
                return _before_upgrade(home, home.genesis, wanted)
            return _model_of(home, home.genesis, ledger, wanted, damage)
        except DamageError as error:
            seen = ledger.final, ledger.tail
            ledger.refresh()  # a running node may have moved on, and pruned the model
            if (ledger.final, ledger.tail) == seen:
                raise DamageError(f"{error}; {way_out(home, ledger)}") from None


def best_round(home: Home) -> int:
    """As of the last final round."""
    if not (chosen := home.genesis.settings.best):
        raise UsageError(
            "this cluster chooses no best model; make one with --set share=accuracy --set "
            "best=accuracy:max"
        )
    known_final, ledger = home.known_final(), home.ledger()
    if damage := ledger.shortfall(known_final):
        raise DamageError(f"{damage}; {way_out(home, ledger)}")
    if not (best := ledger.state(ledger.final).best):
        raise UsageError(
            f"no model is the best by {chosen} yet, as too few sites have shared that metric; a "
            "round's model is measured in the round after it"
        )
    return best.round


def last_final(home: Home, ledger: Ledger) -> tuple[State, Certificate | None]:
    """Just after an upgrade, that is the last round before it."""
    if (last := home.genesis.handover) and not ledger.certificate:
        return last, read_links(home).get(last.digest)
    return ledger.state(ledger.final), ledger.certificate


def way_out(home: Home, ledger: Ledger) -> str:
    """What a damaged home still holds."""
    mend = "running the node beside its peers mends it"
    if (round := newest_whole(home, ledger)) is None:
        return f"it holds no whole trained model, but {mend}"
    return f"{mend}, and its newest whole model is that of --round {round}"


def newest_whole(home: Home, ledger: Ledger) -> int | None:
    """The last round after 0 whose model is on disk, with a certificate that holds."""
    names = {
        path.name for part in (disk.BLOBS, disk.MODELS) for path in home.path.glob(f"{part}/*")
    }
    candidates = deque[tuple[list[State], Certificate]]()
    for states, certificate in _proofs(ledger):
        for place, state in enumerate(states):
            if state.model.hex() in names or str(state.round) in names:
                candidates.appendleft((states[place:], certificate))
    for states, certificate in candidates:
        with suppress(DamageError):
            return _checked(home, home.genesis, states, certificate).states[0].round
    return home.genesis.state.round or None


def check_proof(
    genesis: Genesis, states: list[State], certificate: Certificate | None, source: Path
) -> None:
    if certificate is None:
        proved = not genesis.previous and [s.digest for s in states] == [genesis.state.digest]
    else:
        proved = bool(states) and certifies(genesis.membership, certificate, states[-1])
    if not proved or not is_chain(states):
        raise DamageError(
            f"the certificate in {source} does not hold: it needs the valid signatures of "
            f"{genesis.membership.quorums.one_honest} different members on the model's state"
        )


def _before_upgrade(home: Home, genesis: Genesis, round: int) -> Certified:
    previous, last = genesis.previous, genesis.handover
    assert previous is not None and last is not None
    if previous.previous and round <= previous.state.round:
        return _before_upgrade(home, previous, round)
    if round == last.round:
        return _checked(home, previous, [last], read_links(home).get(last.digest))
    ledger = home.ledger(previous)
    return _model_of(home, previous, ledger, round, f"{ledger.path} lacks round {round}")


def _model_of(
    home: Home, genesis: Genesis, ledger: Ledger, round: int, damage: str | None
) -> Certified:
    if round == 0 or (round == ledger.final and genesis is home.genesis):
        return _checked(home, genesis, [ledger.state(round)], ledger.certificate if round else None)
    for states, certificate in _proofs(ledger):
        if states and states[0].round <= round <= certificate.round:
            states = states[round - states[0].round :]
            places = f"{disk.MODELS}/{round}", f"{disk.BLOBS}/{states[0].model.hex()}"
            if not any((home.path / place).exists() for place in places):
                raise UsageError(
                    f"the model of round {round} was not kept; set `keep_every` to keep old ones"
                )
            return _checked(home, genesis, states, certificate)
    raise DamageError(damage)


def _checked(
    home: Home, genesis: Genesis, states: list[State], certificate: Certificate | None
) -> Certified:
    check_proof(genesis, states, certificate, home.path)
    return Certified(states, certificate, disk.read_model(home.path, states[0]), genesis)


def _proofs(ledger: Ledger) -> Iterator[tuple[list[State], Certificate]]:
    """Each certificate, with the unbroken run of states that it is the first to make final."""
    waiting: list[State] = []
    for entry in chain(ledger.entries(), ledger.salvage()):
        if isinstance(entry, Certificate):
            yield [state for state in waiting if state.round <= entry.round], entry
            waiting = [state for state in waiting if state.round > entry.round]
        elif waiting and waiting[-1].round + 1 != entry.round:
            waiting = [entry]
        else:
            waiting.append(entry)
