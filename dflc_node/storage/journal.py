"""What this node has voted and vouched for, one segment per round.

A round's segment exists before the state that opens the round is stored, so a segment that is
missing was lost, not unwritten.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self, TypeAlias

import msgspec

from dflc_node.consensus.step import PeerMarks, Standing
from dflc_node.errors import DamageError, check_format
from dflc_node.replica.stored import Item
from dflc_node.storage import files
from dflc_node.storage.blobs import BlobStore
from dflc_node.storage.records import RecordReader, RecordWriter, Tail, preamble
from dflc_node.storage.syncing import Syncer
from dflc_node.wire.blobs import STRIPE, in_memory
from dflc_node.wire.frames import encode
from dflc_node.wire.messages import (
    BulkMessage,
    Digest,
    Estimate,
    Mark,
    Proposal,
    Record,
    Seat,
    Shard,
    Vote,
)


class _Spooled(Record, frozen=True, tag=40):
    """A bulk message, with its body in the blob store."""

    head: Proposal | Shard
    digest: Digest


class _Inline(Record, frozen=True, tag=41):
    """A bulk message so small that a file of its own would only add an fsync to wait for."""

    head: Proposal | Shard
    body: bytes


class _Marks(Record, frozen=True, tag=42):
    """The peers' high-water marks, as they were when the entries beside it were written."""

    marks: dict[Seat, Mark]


class _StandingFile(msgspec.Struct):
    format: int
    through: int | None  # None while the journal is in doubt
    earlier: int = 0  # then, what `through` was
    run: int = 0
    marks: dict[Seat, Mark] = {}


_Entry: TypeAlias = Vote | Estimate | _Spooled | _Inline
_BATCH: msgspec.msgpack.Decoder[list[_Entry | _Marks]] = msgspec.msgpack.Decoder(
    list[_Entry | _Marks]
)
FORMAT = 1  # of observing.json
_PREAMBLE, STANDING = preamble("journal"), "observing.json"


class Segment(NamedTuple):
    """One round's file, as it was read."""

    entries: list[_Entry]
    marks: dict[int, Mark]
    end: int
    tail: Tail

    @classmethod
    def read(cls, path: Path) -> Self:
        reader, entries, marks = RecordReader(path, "journal"), [], dict[int, Mark]()
        for _, body in reader.scan():
            for entry in _BATCH.decode(body):
                if isinstance(entry, _Marks):
                    marks |= entry.marks
                else:
                    entries.append(entry)
        return cls(entries, marks, reader.end, reader.tail)

    @property
    def blobs(self) -> set[bytes]:
        return {entry.digest for entry in self.entries if isinstance(entry, _Spooled)}


class Loaded(NamedTuple):
    items: dict[int, list[Item]]  # of each round whose segment is whole
    damage: dict[int, str]  # of each of the others
    marks: dict[int, Mark]


class Journal:
    def __init__(self, folder: Path, blobs: BlobStore, syncer: Syncer) -> None:
        self._folder = folder
        self._blobs = blobs
        self._syncer = syncer
        self._segments: dict[int, RecordWriter] = {}
        self._spooled: dict[int, set[bytes]] = {}
        self._on_disk = rounds_in(folder)

    def load(self, required: range) -> Loaded:
        """Open the `required` segments and any later ones. It deletes nothing."""
        loaded = Loaded({}, {}, {})
        for round in sorted({*required, *self._on_disk}):
            segment = Segment.read(path := segment_path(self._folder, round))
            raise_marks(loaded.marks, segment.marks)
            # A later one that holds no record may be one whose making a crash cut short.
            later = round > required.start and (segment.entries or segment.tail is Tail.DAMAGED)
            if round in required or later:
                try:
                    loaded.items[round] = self._reopen(round, path, segment)
                except DamageError as damage:
                    loaded.damage[round] = str(damage)
        return loaded

    def stand(self, standing: Standing) -> None:
        self._folder.mkdir(exist_ok=True)
        files.replace(self._folder / STANDING, encode_standing(standing))

    def prepare(self, rounds: Iterable[int]) -> None:
        for round in rounds:
            if round not in self._segments:
                self._folder.mkdir(exist_ok=True)
                (path := segment_path(self._folder, round)).write_bytes(_PREAMBLE)
                self._open(round, path, len(_PREAMBLE))
                self._syncer.together(
                    [self._segments[round].sync, partial(files.sync, self._folder)]
                )

    def append(self, round: int, items: Sequence[Item | PeerMarks]) -> None:
        self.prepare([round])
        # A checkpoint will want most payloads in files, so only a real fsync is worth the copy.
        inline = 0 if self._syncer.in_memory else STRIPE
        if bodies := [i.body for i in items if type(i) is BulkMessage and len(i.body) > inline]:
            self._blobs.keep(bodies)
            self._spooled[round].update(body.digest for body in bodies)
        self._segments[round].append(encode([_stored(item, inline) for item in items]))

    def retire(self, oldest_live: int) -> None:
        for round in sorted(round for round in self._on_disk if round < oldest_live):
            if round in self._segments:
                self._segments.pop(round).close()
                del self._spooled[round]
            segment_path(self._folder, round).unlink(missing_ok=True)
            self._on_disk.remove(round)

    def spooled(self) -> set[bytes]:
        return set().union(*self._spooled.values())

    def close(self) -> None:
        self._spooled.clear()
        while self._segments:
            self._segments.popitem()[1].close()

    def _reopen(self, round: int, path: Path, segment: Segment) -> list[Item]:
        if segment.tail.is_damage:
            raise DamageError(f"{path} has {segment.tail.value}")
        items = list(map(self._item, segment.entries))
        self._open(round, path, segment.end)
        self._spooled[round] = segment.blobs
        # A process that was killed may have written these and not synced them.
        self._segments[round].sync()
        return items

    def _item(self, entry: _Entry) -> Item:
        if isinstance(entry, _Spooled):
            return BulkMessage(entry.head, self._blobs.load(entry.digest))
        if isinstance(entry, _Inline):
            return BulkMessage(entry.head, in_memory([entry.body]))
        return entry

    def _open(self, round: int, path: Path, end: int) -> None:
        self._segments[round] = RecordWriter(path, end)
        self._spooled[round] = set()
        self._on_disk.add(round)


def raise_marks(marks: dict[int, Mark], found: Mapping[int, Mark]) -> None:
    """Keep the higher mark of each peer."""
    for peer, mark in found.items():
        marks[peer] = max(marks.get(peer, mark), mark)


def rounds_in(folder: Path) -> set[int]:
    return {int(path.stem) for path in folder.glob("[0-9]" * 12 + ".wal")}


def segment_path(folder: Path, round: int) -> Path:
    return folder / f"{round:012}.wal"


def read_standing(folder: Path) -> Standing:
    try:
        found = msgspec.json.decode((folder / STANDING).read_bytes(), type=_StandingFile)
    except FileNotFoundError:
        return Standing()
    except ValueError as error:
        raise DamageError(f"{folder / STANDING} is unreadable") from error
    check_format(folder / STANDING, found.format, FORMAT)
    return Standing(found.run, found.through or found.earlier, found.through is None, found.marks)


def encode_standing(standing: Standing) -> bytes:
    run, observing, doubted, marks = standing
    through, earlier = (None, observing) if doubted else (observing, 0)
    return msgspec.json.encode(_StandingFile(FORMAT, through, earlier, run, dict(marks)))


def _stored(item: Item | PeerMarks, inline: int) -> _Entry | _Marks:
    if isinstance(item, PeerMarks):
        return _Marks(item.marks)
    if not isinstance(item, BulkMessage):
        return item
    assert isinstance(item.head, Proposal | Shard)
    if len(item.body) > inline:
        return _Spooled(item.head, item.body.digest)
    return _Inline(item.head, bytes(item.body.data))
