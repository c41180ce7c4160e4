"""What this node has voted and vouched for, one segment per round.

A round's segment exists before the state that opens the round is stored, so a segment that is
missing was lost, not unwritten.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypeAlias

import msgspec

from dflc_node.errors import DamageError, check_format
from dflc_node.replica.stored import Item
from dflc_node.storage import files
from dflc_node.storage.blobs import BlobStore
from dflc_node.storage.records import FORMAT, RecordReader, RecordWriter, Tail, preamble
from dflc_node.storage.syncing import Syncer
from dflc_node.wire.blobs import STRIPE, in_memory
from dflc_node.wire.frames import encode
from dflc_node.wire.messages import Digest, Estimate, Parcel, Proposal, Record, Shard, Vote


class _Spooled(Record, frozen=True, tag=40):
    """A parcel, with its body in the blob store."""

    label: Proposal | Shard
    digest: Digest


class _Inline(Record, frozen=True, tag=41):
    """A parcel so small that a file of its own would only add an fsync to wait for."""

    label: Proposal | Shard
    body: bytes


class _Observing(msgspec.Struct):
    format: int
    through: int | None


_Entry: TypeAlias = Vote | Estimate | _Spooled | _Inline
_BATCH: msgspec.msgpack.Decoder[list[_Entry]] = msgspec.msgpack.Decoder(list[_Entry])
_PREAMBLE, _MARKER = preamble("journal"), "observing.json"


class Journal:
    def __init__(self, folder: Path, blobs: BlobStore, syncer: Syncer) -> None:
        self._folder = folder
        self._blobs = blobs
        self._syncer = syncer
        self._segments: dict[int, RecordWriter] = {}
        self._spooled: dict[int, set[bytes]] = {}

    def load(self, required: range) -> dict[int, list[Item]]:
        """Open the `required` segments and any later ones, and return what they hold."""
        present = self._rounds_on_disk()
        # A later one that holds no record may be one whose making a crash cut short.
        later = (
            r
            for r in present
            if r > required.start and self._path(r).stat().st_size > len(_PREAMBLE)
        )
        rounds = {*required, *later}
        loaded = {round: list(self._load_segment(round)) for round in sorted(rounds)}
        for round in present - rounds:
            self._path(round).unlink()
        return loaded

    def observe(self, through: int | None) -> None:
        self._folder.mkdir(exist_ok=True)
        files.replace(self._folder / _MARKER, msgspec.json.encode(_Observing(FORMAT, through)))

    def abandon(self) -> None:
        """Give up a journal that cannot be trusted. The marker goes first, in case of a crash."""
        self.observe(None)
        self.close()
        for round in self._rounds_on_disk():
            self._path(round).unlink()

    def prepare(self, rounds: Iterable[int]) -> None:
        for round in rounds:
            if round not in self._segments:
                self._path(round).write_bytes(_PREAMBLE)
                self._open(round, len(_PREAMBLE))
                self._syncer.together(
                    [self._segments[round].sync, partial(files.sync, self._folder)]
                )

    def append(self, round: int, items: Sequence[Item]) -> None:
        self.prepare([round])
        # A checkpoint will want most payloads in files, so only a slow fsync is worth the copy.
        inline = 0 if self._syncer.quick else STRIPE
        if bodies := [i.body for i in items if type(i) is Parcel and len(i.body) > inline]:
            self._blobs.keep(bodies)
            self._spooled[round].update(body.digest for body in bodies)
        record = encode([_stored(item, inline) for item in items])
        self._syncer.timed(partial(self._segments[round].append, record))

    def retire(self, oldest_live: int) -> None:
        for round in [round for round in self._segments if round < oldest_live]:
            self._segments.pop(round).close()
            del self._spooled[round]
            self._path(round).unlink()

    def spooled(self) -> set[bytes]:
        return set().union(*self._spooled.values())

    def close(self) -> None:
        self._spooled.clear()
        while self._segments:
            self._segments.popitem()[1].close()

    def _load_segment(self, round: int) -> Iterator[Item]:
        reader = RecordReader(self._path(round), "journal")
        entries = [entry for _, body in reader.scan() for entry in _BATCH.decode(body)]
        if reader.tail is Tail.DAMAGED:
            raise DamageError(f"{self._path(round)} has {reader.tail.value}")
        self._open(round, reader.end)
        # A process that was killed may have written these and not synced them.
        self._segments[round].sync()
        for entry in entries:
            if isinstance(entry, _Spooled):
                self._spooled[round].add(entry.digest)
                yield Parcel(entry.label, self._blobs.load(entry.digest))
            elif isinstance(entry, _Inline):
                yield Parcel(entry.label, in_memory([entry.body]))
            else:
                yield entry

    def _open(self, round: int, end: int) -> None:
        self._segments[round] = RecordWriter(self._path(round), end)
        self._spooled[round] = set()

    def _rounds_on_disk(self) -> set[int]:
        return {int(path.stem) for path in self._folder.glob("[0-9]" * 12 + ".wal")}

    def _path(self, round: int) -> Path:
        return self._folder / f"{round:012}.wal"


def observing(folder: Path) -> int | None:
    """The last round in which not to vote: 0 for none, None if that is not known yet."""
    try:
        marker = msgspec.json.decode((folder / _MARKER).read_bytes(), type=_Observing)
    except FileNotFoundError:
        return 0
    except msgspec.DecodeError as error:
        raise DamageError(f"{folder / _MARKER} is unreadable") from error
    check_format(folder / _MARKER, marker.format, FORMAT)
    return marker.through


def _stored(item: Item, inline: int) -> _Entry:
    if type(item) is not Parcel:
        return item
    assert isinstance(item.label, Proposal | Shard)
    if len(item.body) > inline:
        return _Spooled(item.label, item.body.digest)
    return _Inline(item.label, bytes(item.body.data))
