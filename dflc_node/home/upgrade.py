"""Taking homes of an earlier format on to this release's.

Two versions of the step must never run in one round, or each could get a certificate. So members
stop at one round, and each derives the same new genesis from the old one and that round's state.
Replacing genesis.json is the one moment at which a home changes format; an upgrade that is cut
short before then can be run again.
"""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from dflc_node.aggregation.layout import raw
from dflc_node.errors import DamageError, DflcError, UsageError
from dflc_node.home import round_file
from dflc_node.home.certified import Certified, final_model
from dflc_node.home.export import read_export
from dflc_node.home.home import GENESIS, ROUNDS, Home
from dflc_node.home.links import add_link
from dflc_node.ledger.genesis import FORMAT, Genesis
from dflc_node.ledger.state import State
from dflc_node.storage import disk, files
from dflc_node.storage.blobs import BlobStore
from dflc_node.storage.files import disk_errors
from dflc_node.storage.records import preamble
from dflc_node.wire.blobs import in_memory
from dflc_node.wire.messages import Certificate


def upgrade(homes: Sequence[Home], source: Path | None = None) -> tuple[Genesis, list[Home]]:
    """Upgrade homes of one cluster at the newest final round that they or the export hold.

    Return the new genesis, and the homes that were changed.
    """
    if len({home.genesis.lineage[-1].digest for home in homes}) > 1:
        raise UsageError("these homes belong to several clusters; upgrade each on its own")
    with ExitStack() as locks:
        for home in homes:
            locks.enter_context(home.locked())
        if not (old := _old_genesis(homes[0])):
            return homes[0].genesis, []
        last = _last_round(homes, old, source)
        genesis = old.upgraded(last.states[0])
        waiting = [home for home in homes if home.genesis.digest != genesis.digest]
        for home in waiting:
            _check_can_switch(home, old, last, explicit=bool(source) or _is_everyone(homes))
        records = _states_of(homes, old, last.states[0])
        for home in waiting:
            with disk_errors(home.path):
                _switch(home, genesis, last, records)
    return genesis, waiting


def _old_genesis(home: Home) -> Genesis | None:
    """None for a cluster that was made in this format."""
    return home.genesis if home.genesis.document.format < FORMAT else home.genesis.previous


def _is_everyone(homes: Sequence[Home]) -> bool:
    return len({home.index for home in homes}) == homes[0].genesis.membership.quorums.nodes


def _last_round(homes: Sequence[Home], old: Genesis, source: Path | None) -> Certified:
    if source:
        return _from_export(source, old)
    found, errors = list[Certified](), list[DamageError]()
    for home in homes:
        try:
            found.append(
                final_model(home, home.genesis.state.round if home.genesis.previous else None)
            )
        except DamageError as error:
            errors.append(error)
    if not found:
        raise DamageError(f"{str(errors[0]).partition(';')[0]}; pass a member's export with --from")
    newest = max(found, key=lambda certified: certified.states[0].round)
    switched = any(home.genesis.previous for home in homes)
    return (_is_everyone(homes) and not switched and _attested(homes, old, newest)) or newest


def _from_export(path: Path, old: Genesis) -> Certified:
    states, certificate, arrays = read_export(path, old)
    if certificate and not old.membership.valid_certificate(certificate):
        raise UsageError(
            f"{path} is from after the upgrade; ask for an export of the last round before it, "
            "which `dflc export --round R` gives"
        )
    if len(states) > 1:
        raise UsageError(f"{path} is not of its home's last round; export it without --round")
    model = in_memory(raw(arrays[t.name]) for t in (*old.start.parameters, *old.start.buffers))
    return Certified(states, certificate, model, old)


def _attested(homes: Sequence[Home], old: Genesis, final: Certified) -> Certified | None:
    """A later round that is final in all but name: a kill came between F + 1 homes' attestations.

    A home attests every state that it has stored. If fewer hold one, it can never be certified.
    """
    ledgers, needed = {home: home.ledger() for home in homes}, old.membership.quorums.one_honest
    for round in range(max(lg.height for lg in ledgers.values()), final.states[0].round, -1):
        holders = [home for home, ledger in ledgers.items() if ledger.height >= round]
        state = ledgers[holders[0]].state(round)
        signers = [
            home.keys.identity_in(old, home.index, in_memory).signer
            for home in holders
            if ledgers[home].state(round).digest == state.digest
        ]
        if len(signers) >= needed:
            signatures = tuple((s.index, s.attest(round, state.digest).signature) for s in signers)
            model = disk.read_model(holders[0].path, state)
            return Certified([state], Certificate(round, state.digest, signatures), model, old)
    return None


def _check_can_switch(home: Home, old: Genesis, last: Certified, *, explicit: bool) -> None:
    """`explicit` says that the operator knows where all members have stopped."""
    state = last.states[0]
    if home.genesis.previous and home.ledger().height > home.genesis.state.round:
        raise UsageError(f"{home.path} was upgraded already, and has run rounds since")
    known_final = home.known_final()
    ledger = home.ledger(_old_genesis(home))
    if (final := max(ledger.final, known_final)) > state.round:
        raise UsageError(
            f"round {final} is final in {home.path}, which is later than round {state.round}; "
            "all members must upgrade at the last final round, with an export of it as --from"
        )
    if any(own.digest != state.digest for own in ledger.states(state.round, state.round)):
        raise DflcError(
            f"{home.path} holds another state for round {state.round} than is certified"
        )
    if ledger.height > state.round and not explicit:
        raise UsageError(
            f"{home.path} has computed round {ledger.height}, which is not final here but may be "
            "elsewhere. Get an export from the member whose last final round is the highest, and "
            "pass it with --from; or first run all with the earlier dflc and "
            f"--rounds {ledger.height}"
        )


def _states_of(homes: Sequence[Home], old: Genesis, last: State) -> list[State]:
    """For the lines of rounds.jsonl, from the home that holds the most."""
    fullest = max((home.ledger(_old_genesis(home)) for home in homes), key=lambda it: it.height)
    return [*fullest.states(old.state.round + 1, last.round - 1), *[last] * bool(last.round)]


def _switch(home: Home, genesis: Genesis, last: Certified, records: list[State]) -> None:
    old = _old_genesis(home)
    assert old is not None
    ledger = home.ledger(old)
    if ledger.path != (aside := home.earlier_ledger(old)):
        if ledger.tail.is_damage:  # it keeps a copy, and what precedes the damage
            ledger.open_for_writing()
            ledger.close()
        files.replace(aside, ledger.intact())
    BlobStore(home.path / disk.BLOBS).keep([last.model])
    with suppress(DamageError):  # blobs/ keeps only the present genesis's first model
        first = disk.read_model(home.path, old.state)
        (home.path / disk.MODELS).mkdir(exist_ok=True)
        files.replace(home.path / disk.MODELS / str(old.state.round), first.data)
    for kept in (home.path / disk.MODELS).glob("[0-9]*"):
        if kept.name.isdecimal() and int(kept.name) > genesis.state.round:  # it never became final
            kept.unlink()
    if last.certificate:
        add_link(home, last.certificate)
    round_file.mend(home.path / ROUNDS, records, old.membership.ids)
    files.replace(home.path / disk.LEDGER, preamble("ledger"))  # the earlier dflc now refuses it
    shutil.rmtree(home.path / disk.JOURNAL, ignore_errors=True)
    disk.initialise(home.path, last.model, genesis.state.round)
    files.replace(home.path / GENESIS, genesis.text)
