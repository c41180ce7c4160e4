"""A home's durable data as a whole: the order of writes, pruning, and what a restart finds."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from dflc_node.consensus.step import Checkpoint, Durable, JournalEntry, PeerMarks, Retire, Standing
from dflc_node.errors import DamageError
from dflc_node.ledger.genesis import Genesis
from dflc_node.ledger.state import Snapshot, State
from dflc_node.replica.stored import Item, Stored, live_rounds
from dflc_node.storage import files
from dflc_node.storage.blobs import BlobStore, read_blob
from dflc_node.storage.files import disk_errors
from dflc_node.storage.journal import Journal, raise_marks, read_standing, rounds_in
from dflc_node.storage.ledger import Ledger
from dflc_node.storage.records import preamble
from dflc_node.storage.syncing import Syncer
from dflc_node.wire.blobs import STRIPE, Blob
from dflc_node.wire.messages import BulkMessage, Certificate, Term

log = logging.getLogger(__name__)

LEDGER, JOURNAL, BLOBS, MODELS = "ledger", "journal", "blobs", "models"


def initialise(home: Path, model: Blob, first_round: int = 0) -> None:
    """Write the first model, and an empty journal and ledger."""
    (home / BLOBS).mkdir(exist_ok=True)
    (home / JOURNAL).mkdir()
    blobs = BlobStore(home / BLOBS)
    blobs.keep([model])
    journal = Journal(home / JOURNAL, blobs, Syncer())
    journal.prepare([first_round + 1])
    journal.close()
    files.replace(home / LEDGER, preamble("ledger"))


def read_model(home: Path, state: State) -> Blob:
    """The model of a state, if it is in a checkpoint or among those kept."""
    kept = home / MODELS / str(state.round)
    return read_blob(kept if kept.exists() else home / BLOBS / state.model.hex(), state.model)


def read_first_model(home: Path, first: State) -> Blob:
    try:
        return read_blob(home / BLOBS / first.model.hex(), first.model)
    except DamageError as damage:
        raise DamageError(f"{damage}; copy that file from another member's home") from damage


def reached(home: Path) -> int:
    """A round that the journal shows to have been final: older segments go only after that."""
    return max(min(rounds_in(home / JOURNAL), default=0) - 2, 0)


class Disk:
    """A running node's storage. One thread at a time may call `commit` and `prune`.

    Opening it deletes nothing. If the newest checkpoint cannot be had from it, `lack` says why, and
    all stays as it is until a whole one has been committed.
    """

    def __init__(
        self, home: Path, genesis: Genesis, keep_every: int = 0, known_final: int = 0
    ) -> None:
        """`known_final` is a round that files other than the ledger show to have been final."""
        self._home = home
        self._first = genesis.state
        self._keep_every = keep_every
        self.syncer = Syncer(in_memory=files.is_in_memory(home))
        (home / BLOBS).mkdir(exist_ok=True)
        self.blobs = BlobStore(home / BLOBS, self.syncer)
        self.blobs.sweep("draft*")
        self._journal = Journal(home / JOURNAL, self.blobs, self.syncer)
        self.ledger = ledger = Ledger(home / LEDGER, genesis.state)
        beyond = (entry.round for entry in ledger.salvage() if isinstance(entry, Certificate))
        self.known_final = max(known_final, ledger.final, *beyond)
        self.lack = ledger.shortfall(self.known_final) if ledger.height < self.known_final else None
        newest = ledger.final if self.lack else ledger.height
        self._states = {state.round: state for state in ledger.states(ledger.final, newest)}
        self._loaded: dict[bytes, Blob] = {}  # all that those states name, and that is whole
        self._load_blobs(self._states[newest])
        live = live_rounds(newest, ledger.final, genesis.state.round)
        self.stored = self._load_journal(list(ledger.states(live.start - 1, newest)), live)
        self._final = ledger.final
        self._oldest_live = 0
        self._strays = True  # an earlier run may have left blobs that nothing names
        if not self.lack:
            if ledger.tail.is_damage:
                log.warning("%s; the rest of it is intact", ledger.shortfall(0))
            ledger.open_for_writing()

    def snapshot(self, round: int) -> Snapshot | None:
        """Of a round from the last final one on, if all of its blobs are here."""
        state, loaded = self._states.get(round), self._loaded
        if state is None or not loaded.keys() >= set(state.needs):
            return None
        return Snapshot(state, {digest: loaded[digest] for digest in state.needs})

    def snapshot_with(self, digest: bytes) -> Snapshot | None:
        """The oldest that holds this blob."""
        rounds = (round for round, state in self._states.items() if digest in state.needs)
        return next(filter(None, map(self.snapshot, rounds)), None)

    def blob(self, digest: bytes) -> Blob | None:
        return self._loaded.get(digest)

    def cost(self, items: Sequence[Durable]) -> int:
        """The bytes of large blobs that committing these would sync."""
        total = 0
        for item in items:
            match item:
                case JournalEntry(_, BulkMessage(_, body)) if len(body) > STRIPE:
                    total += len(body)
                case Checkpoint(_, blobs) if not self.blobs.holds(blobs):
                    total += sum(map(len, blobs.values()))
        return total

    @property
    def size(self) -> int:
        """About the bytes that `prune` may free."""
        return sum(map(len, self._loaded.values()))

    def commit(self, items: Sequence[Durable]) -> None:
        with disk_errors(self._home):
            self._commit(items)

    def prune(self) -> None:
        with disk_errors(self._home):
            self._prune()

    def close(self) -> None:
        with disk_errors(self._home):
            self._journal.close()
            self.ledger.close()

    def _commit(self, items: Sequence[Durable]) -> None:
        """Whatever a record refers to or follows from is durable before it."""
        blobs: list[Blob] = []
        votes: defaultdict[int, list[Item | PeerMarks]] = defaultdict(list)
        snapshots: list[Snapshot] = []
        entries: list[State | Certificate] = []
        standing = None
        for item in items:
            match item:
                case JournalEntry(round, vote):
                    votes[round].append(vote)
                case PeerMarks(round):
                    votes[round].append(item)
                case Checkpoint(states, needed):
                    entries += states
                    blobs += needed.values()
                    snapshots.append(Snapshot(states[-1], needed))
                case Certificate():
                    entries.append(item)
                    self._final = item.round
                case Retire(oldest_live):
                    self._oldest_live = oldest_live
                case Standing():
                    standing = item

        if standing:
            self._journal.stand(standing)
        self.blobs.keep(blobs)
        # A state follows from the votes that decided it, of which TERM is none. All else goes
        # to disk at once, since nothing of it is sent before the whole is there.
        decided = snapshots[-1].state.round if snapshots else 0
        writes: list[Callable[[], None]] = [partial(self.ledger.append, entries)] if entries else []
        for round, cast in sorted(votes.items()):
            if round <= decided and not all(type(vote) in (Term, PeerMarks) for vote in cast):
                self._journal.append(round, cast)
            else:
                writes.append(partial(self._journal.append, round, cast))
        for state, _ in snapshots:
            self._journal.prepare([state.round, state.round + 1])
            self._archive(state)
        if snapshots:  # ahead of need, while the ledger is waited for anyway
            writes.append(partial(self._journal.prepare, [decided + 2]))
        self.syncer.together(writes)
        if snapshots:  # new dictionaries, since the event loop reads them
            self._loaded = self._loaded | {blob.digest: blob for blob in blobs}
            self._states = self._states | {state.round: state for state, _ in snapshots}
            self.lack = None

    def _prune(self) -> None:
        """No blob goes before the checkpoint of the last final round is whole on disk."""
        self._journal.retire(self._oldest_live)
        if self.lack or not self.snapshot(self._final):
            return
        self._states = {r: state for r, state in self._states.items() if r >= self._final}
        needed = {digest for state in self._states.values() for digest in state.needs}
        self._loaded = {digest: blob for digest, blob in self._loaded.items() if digest in needed}
        self.blobs.prune({self._first.model, *needed, *self._journal.spooled()})
        if self._strays and self._final > self.known_final:
            self._strays = False
            self.blobs.sweep("[0-9a-f]" * 64)

    def _archive(self, state: State) -> None:
        if not self._keep_every or state.round % self._keep_every:
            return
        if not (kept := self._home / MODELS / str(state.round)).exists():
            kept.parent.mkdir(exist_ok=True)
            os.link(self.blobs.path(state.model), kept)
            files.sync(kept.parent)

    def _load_blobs(self, newest: State) -> None:
        self._loaded[self._first.model] = self.blobs.adopt(
            read_first_model(self._home, self._first)
        )
        for digest in {d for state in self._states.values() for d in state.needs}:
            try:
                self._loaded[digest] = self._loaded.get(digest) or self.blobs.load(digest)
            except DamageError as damage:
                if digest in newest.needs:
                    self.lack = self.lack or str(damage)

    def _load_journal(self, states: list[State], live: range) -> Stored:
        # If the ledger falls short, nothing says which segments there should be. The peers will.
        short = states[-1].round < self.known_final
        items, damage, marks = self._journal.load(range(0) if short else live)
        try:
            standing = read_standing(self._home / JOURNAL)
        except DamageError as error:
            standing, damage[self.known_final + 1] = Standing(), str(error)
        raise_marks(marks, standing.marks)
        # Nobody needs more votes in a final round, so it is enough to cast none there.
        settled = [round for round in damage if round <= max(self.known_final, standing.observing)]
        observing = max([standing.observing, *settled])
        causes = [cause for round, cause in damage.items() if round > observing]
        for cause in causes[:1]:
            log.warning("%s; this node will only observe until it is safe to vote again", cause)
        standing = Standing(standing.run, observing, standing.doubted or short, marks)
        return Stored(states, self.ledger.certificate, items, standing, damaged=bool(causes))
