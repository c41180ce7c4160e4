"""Whether a home holds all that its node needs. It checks hashes, and no signature."""

from itertools import chain

from dflc_node.errors import DamageError, MissingError
from dflc_node.home.certified import way_out
from dflc_node.home.home import Home
from dflc_node.home.links import read_links
from dflc_node.storage import disk, journal
from dflc_node.storage.blobs import read_blob
from dflc_node.storage.ledger import Ledger
from dflc_node.storage.records import Tail


def find_damage(home: Home) -> tuple[Ledger, str | None]:
    """The ledger, and the first thing that is wrong with what to do about it."""
    known_final, ledger = home.known_final(), home.ledger()
    try:
        disk.read_first_model(home.path, home.genesis.state)
        read_links(home)
        home.base()
    except DamageError as damage:
        return ledger, str(damage)
    while True:
        try:
            if shortfall := ledger.shortfall(known_final):
                raise DamageError(shortfall)
            _check(home, ledger)
            return ledger, None
        except DamageError as damage:
            seen = ledger.height, ledger.final, ledger.tail
            ledger.refresh()
            if (ledger.height, ledger.final, ledger.tail) == seen:
                return ledger, f"{damage}; {way_out(home, ledger)}"
            if isinstance(damage, MissingError):  # a running node has moved on, and pruned it
                return ledger, None


def check_kept_models(home: Home, ledger: Ledger) -> None:
    """Those of `keep_every`. A node does not need them, and there may be very many."""
    kept = {path.name: path for path in home.path.glob(f"{disk.MODELS}/*")}
    first = home.genesis.lineage[-1].state
    for state in (
        chain([first], home.earlier_states(), ledger.states(0, ledger.final)) if kept else ()
    ):
        try:
            if path := kept.pop(str(state.round), None):
                read_blob(path, state.model)
        except DamageError as damage:
            raise DamageError(f"{damage}; copy it from another member, or delete it") from damage


def needed_blobs(ledger: Ledger) -> set[bytes]:
    return {
        digest for state in ledger.states(ledger.final, ledger.height) for digest in state.needs
    }


def _check(home: Home, ledger: Ledger) -> None:
    folder, needed = home.path / disk.JOURNAL, needed_blobs(ledger)
    standing = journal.read_standing(folder)
    for round in ledger.live:
        if round > max(standing.observing, ledger.final):  # in the others it will not vote again
            segment = journal.Segment.read(path := journal.segment_path(folder, round))
            if segment.tail.is_damage:
                raise (MissingError if segment.tail is Tail.MISSING else DamageError)(
                    f"{path} has {segment.tail.value}"
                )
            needed |= segment.blobs
    for digest in needed:
        read_blob(home.path / disk.BLOBS / digest.hex(), digest)
