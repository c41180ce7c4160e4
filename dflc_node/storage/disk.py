"""A home's durable data as a whole: the order of writes, pruning, and what a restart finds."""

import logging
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from dflc_node.consensus.step import Checkpoint, Durable, Kept, Observe, Retire
from dflc_node.errors import DamageError, DflcError
from dflc_node.ledger.genesis import Genesis
from dflc_node.ledger.state import Snapshot, State
from dflc_node.replica.stored import Item, Stored, check_can_recover, live_rounds
from dflc_node.storage import files
from dflc_node.storage.blobs import BlobStore, read_blob
from dflc_node.storage.journal import Journal, observing
from dflc_node.storage.ledger import Ledger
from dflc_node.storage.records import Tail, preamble
from dflc_node.storage.syncing import Syncer
from dflc_node.wire.blobs import STRIPE, Blob
from dflc_node.wire.messages import Certificate, Parcel, Term

log = logging.getLogger(__name__)

LEDGER, JOURNAL, BLOBS, MODELS = "ledger", "journal", "blobs", "models"


def initialise(home: Path, model: Blob) -> None:
    (home / BLOBS).mkdir()
    (home / JOURNAL).mkdir()
    blobs = BlobStore(home / BLOBS)
    blobs.keep([model])
    journal = Journal(home / JOURNAL, blobs, Syncer())
    journal.prepare([1])
    journal.close()
    files.replace(home / LEDGER, preamble("ledger"))


def read_model(home: Path, state: State) -> Blob:
    """The model of a state, if it is in a checkpoint or among those kept."""
    kept = home / MODELS / str(state.round)
    return read_blob(kept if kept.exists() else home / BLOBS / state.model.hex(), state.model)


class Disk:
    """Opening it recovers. After that, one thread at a time may call `commit` and `prune`."""

    def __init__(self, home: Path, genesis: Genesis, keep_every: int, *, recover: bool) -> None:
        self._home = home
        self._genesis = genesis
        self._keep_every = keep_every
        # Then pruning is light too.
        self.small = genesis.layout.nbytes * genesis.quorums.nodes <= 2**24
        self.syncer = Syncer()
        self.blobs = BlobStore(home / BLOBS, self.syncer)
        self._journal = Journal(home / JOURNAL, self.blobs, self.syncer)
        self.snapshots: dict[int, Snapshot] = {}  # from the last final round on
        try:
            if recover:
                raise DamageError("--recover says that this home may be out of date")
            self.stored = self._resume()
        except DamageError as damage:
            self.stored = self._start_over(damage)
        self._final = min(self.snapshots)
        self._oldest_live = 0
        self.ledger.open_for_writing()
        self.blobs.sweep()

    def is_light(self, items: Sequence[Durable]) -> bool:
        """Whether committing these syncs no large blob."""
        for item in items:
            match item:
                case Kept(_, Parcel(_, body)) if len(body) > STRIPE:
                    return False
                case Checkpoint(_, blobs) if not self.blobs.holds(blobs):
                    return False
        return True

    def commit(self, items: Sequence[Durable]) -> None:
        """Whatever a record refers to or follows from is durable before it."""
        blobs: list[Blob] = []
        votes: defaultdict[int, list[Item]] = defaultdict(list)
        snapshots: list[Snapshot] = []
        entries: list[State | Certificate] = []
        for item in items:
            match item:
                case Kept(round, vote):
                    votes[round].append(vote)
                case Checkpoint(states, needed):
                    entries += states
                    blobs += needed.values()
                    snapshots.append(Snapshot(states[-1], needed))
                case Certificate():
                    entries.append(item)
                    self._final = item.round
                case Retire(oldest_live):
                    self._oldest_live = oldest_live
                case Observe(through):
                    self._journal.observe(through)

        self.blobs.keep(blobs)
        # A state follows from the votes that decided it, of which TERM is none. All else goes
        # to disk at once, since nothing of it is sent before the whole is there.
        decided = snapshots[-1].state.round if snapshots else 0
        writes: list[Callable[[], None]] = [partial(self.ledger.append, entries)] if entries else []
        for round, cast in sorted(votes.items()):
            if round <= decided and not all(type(vote) is Term for vote in cast):
                self._journal.append(round, cast)
            else:
                writes.append(partial(self._journal.append, round, cast))
        for state, _ in snapshots:
            self._journal.prepare([state.round, state.round + 1])
            self._archive(state)
        if snapshots:  # ahead of need, while the ledger is waited for anyway
            writes.append(partial(self._journal.prepare, [decided + 2]))
        self.syncer.together(writes)
        if snapshots:
            self.snapshots = self.snapshots | {s.state.round: s for s in snapshots}

    def prune(self) -> None:
        self._journal.retire(self._oldest_live)
        self.snapshots = {r: s for r, s in self.snapshots.items() if r >= self._final}
        needed = (digest for snapshot in self.snapshots.values() for digest in snapshot.blobs)
        self.blobs.prune({self._genesis.state.model, *needed, *self._journal.spooled()})

    def close(self) -> None:
        self._journal.close()
        self.ledger.close()

    def _archive(self, state: State) -> None:
        kept = self._home / MODELS / str(state.round)
        if self._keep_every and state.round % self._keep_every == 0 and not kept.exists():
            kept.parent.mkdir(exist_ok=True)
            os.link(self.blobs.path(state.model), kept)
            files.sync(kept.parent)

    def _resume(self) -> Stored:
        self.ledger = ledger = Ledger(self._home / LEDGER, self._genesis.state)
        if ledger.tail is Tail.DAMAGED:
            raise DamageError(f"{ledger.path} has {ledger.tail.value}")
        self._check_owner()
        self._load_snapshots(ledger.final, ledger.height)
        live = live_rounds(ledger.height, ledger.final)
        journal = self._journal.load(live)
        states = list(ledger.states(live.start - 1, ledger.height))
        return Stored(states, ledger.certificate, journal, observing(self._home / JOURNAL))

    def _start_over(self, damage: DamageError) -> Stored:
        """Go on as an observer, from the newest checkpoint if it is whole and else the first."""
        check_can_recover(self._genesis.quorums, damage)
        self.ledger = ledger = self._salvage_ledger()
        self._check_owner()
        try:
            self._load_snapshots(ledger.final, ledger.height)
            states = list(ledger.states(max(ledger.height - 2, 0), ledger.height))
            certificate = ledger.certificate
        except DamageError:
            self._load_snapshots(0, 0)
            states, certificate = [self._genesis.state], None
        log.warning("%s; this node will only observe until it is safe to vote again", damage)
        self._journal.abandon()
        return Stored(states, certificate, {}, None)

    def _salvage_ledger(self) -> Ledger:
        """Keep what precedes any damage, and set a copy of the whole aside."""
        path = self._home / LEDGER
        try:
            ledger = Ledger(path, self._genesis.state)
            if ledger.tail is Tail.DAMAGED:
                shutil.copy(path, path.with_suffix(".damaged"))
        except DamageError:
            if path.exists():
                path.replace(path.with_suffix(".damaged"))
            files.replace(path, preamble("ledger"))
            ledger = Ledger(path, self._genesis.state)
        return ledger

    def _check_owner(self) -> None:
        if self.ledger.height and self.ledger.state(1).parent != self._genesis.state.digest:
            raise DflcError(
                f"{self.ledger.path} belongs to another genesis than the one beside it; "
                "put back the genesis.json that this home was made with"
            )

    def _load_snapshots(self, first: int, last: int) -> None:
        try:
            self.blobs.load(self._genesis.state.model)
        except DamageError as damage:
            raise DflcError(f"{damage}; copy that file from another member's home") from damage
        states = list(self.ledger.states(first, last))
        blobs = {d: self.blobs.load(d) for d in {d for state in states for d in state.needs}}
        self.snapshots = {s.round: Snapshot(s, {d: blobs[d] for d in s.needs}) for s in states}
