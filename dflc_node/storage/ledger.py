"""Every state and certificate, kept for good."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

import msgspec

from dflc_node.errors import DamageError, DflcError
from dflc_node.ledger.state import State
from dflc_node.replica.stored import live_rounds
from dflc_node.storage import files
from dflc_node.storage.records import RecordReader, RecordWriter, Tail, preamble
from dflc_node.wire.frames import encode
from dflc_node.wire.messages import Certificate

_BATCH = msgspec.msgpack.Decoder(list[msgspec.Raw])
_CERTIFICATE = msgspec.msgpack.Decoder(Certificate)
_CERTIFICATE_START = encode(Certificate(0, b"", ()))[:2]  # a list of four, and its tag


class Ledger:
    """The ledger as it was when opened, which may be beside a running node.

    If it is damaged, `tail` says so, and all but `salvage` see only what precedes the damage.
    """

    def __init__(self, path: Path, first: State) -> None:
        self.path = path
        self.first = first  # which the genesis gives
        self._offsets = array("Q", [0])  # of the record that holds each round's state
        self._reader = RecordReader(path, "ledger")
        self._writer: RecordWriter | None = None
        self.certificate: Certificate | None = None  # the newest
        self.refresh()
        if self.height > first.round and self.state(first.round + 1).parent != first.digest:
            raise DflcError(
                f"{path} belongs to another genesis than the one beside it; "
                "put back the genesis.json that this home was made with"
            )

    def refresh(self) -> None:
        """Take in what a running node has appended since."""
        end, self._reader = self._reader.end, RecordReader(self.path, "ledger")
        self._reader.end = end or self._reader.end
        for offset, body in self._reader.scan():
            self._index(offset, self._decode(body))
        self.tail = self._reader.tail

    @property
    def height(self) -> int:
        """The last round whose state is here."""
        return self.first.round + len(self._offsets) - 1

    @property
    def final(self) -> int:
        return self.certificate.round if self.certificate else self.first.round

    @property
    def live(self) -> range:
        return live_rounds(self.height, self.final, self.first.round)

    def state(self, round: int) -> State:
        return next(self.states(round, round))

    def states(self, first: int, last: int) -> Iterator[State]:
        """Those of these rounds that are here."""
        base = self.first.round
        if first <= base <= last:
            yield self.first
        # The offsets first: another thread may append, and the reader sees the file as it is now.
        offsets = self._offsets[max(first - base, 1) : max(last - base + 1, 0)]
        reader = RecordReader(self.path, "ledger")
        for offset in dict.fromkeys(offsets):
            for entry in self._decode(reader.read(offset)):
                if isinstance(entry, State) and first <= entry.round <= last:
                    yield entry

    def entries(self) -> Iterator[State | Certificate]:
        for offset, body in RecordReader(self.path, "ledger").scan():
            if offset < self._reader.end:
                yield from self._decode(body)

    def shortfall(self, known_final: int) -> str | None:
        """What is wrong, if it is damaged or lacks a round that is known to have been final."""
        if self.tail.is_damage or self.tail is Tail.TORN:
            return f"{self.path} has {self.tail.value}, and is intact through round {self.final}"
        if self.final < known_final:
            return (
                f"{self.path} ends at round {self.final}, but other files of its home show that "
                f"round {known_final} was final"
            )
        return None

    def salvage(self) -> Iterator[State | Certificate]:
        """What can still be read beyond the damage. It may have gaps."""
        for body in self._reader.salvage():
            yield from self._decode(body)

    def intact(self) -> bytes:
        """The file's bytes up to the end of the last good record."""
        return self._reader.data[: self._reader.end] or preamble("ledger")

    def open_for_writing(self) -> None:
        """Drop what follows the last good record. A damaged file is first copied aside."""
        if self.tail.is_damage:
            names = (f".damaged-{n}" if n > 1 else ".damaged" for n in count(1))
            aside = next(path for path in map(self.path.with_suffix, names) if not path.exists())
            if self._reader.data:
                files.create(aside, self._reader.data[:])
            files.replace(self.path, self.intact())
            self.refresh()
        self._writer = RecordWriter(self.path, self._reader.end)
        # A process that was killed may have written its last record and not synced it.
        self._writer.sync()

    def append(self, entries: Sequence[State | Certificate]) -> None:
        """A node that mends its home meets states again; those are skipped."""
        if self._writer is None:
            self.open_for_writing()
        assert self._writer is not None
        new = [e for e in entries if e.round > (self.height if type(e) is State else self.final)]
        for entry in entries:
            known = entry.round == self.height
            if (
                known
                and isinstance(entry, State)
                and entry.stored != self.state(entry.round).stored
            ):
                raise DflcError(f"{self.path} holds another state for round {entry.round}")
        if new:
            self._index(self._writer.append(encode_entries(new)), new)

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _index(self, offset: int, entries: Sequence[State | Certificate]) -> None:
        for entry in entries:
            if isinstance(entry, State) and entry.round == self.height + 1:
                self._offsets.append(offset)
            elif isinstance(entry, Certificate) and entry.round <= self.height:
                self.certificate = entry
            else:
                raise DamageError(f"{self.path} has round {entry.round} out of order")

    def _decode(self, body: bytes | Tail) -> list[State | Certificate]:
        with suppress(ValueError):
            if isinstance(body, bytes):
                return decode_entries(body)
        raise DamageError(f"{self.path} has an unreadable record")


def encode_entries(entries: Iterable[State | Certificate]) -> bytes:
    return encode([entry.stored if isinstance(entry, State) else entry for entry in entries])


def decode_entries(body: bytes) -> list[State | Certificate]:
    return [
        (_CERTIFICATE.decode if stored.startswith(_CERTIFICATE_START) else State.decode)(stored)
        for stored in map(bytes, _BATCH.decode(body))
    ]
