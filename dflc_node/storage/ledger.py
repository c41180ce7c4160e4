"""Every state and certificate, kept for good."""

from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from dflc_node.errors import DamageError, DflcError
from dflc_node.ledger.state import State
from dflc_node.storage.records import RecordReader, RecordWriter, Tail
from dflc_node.wire.frames import encode
from dflc_node.wire.messages import Certificate

_BATCH: msgspec.msgpack.Decoder[list[State | Certificate]] = msgspec.msgpack.Decoder(
    list[State | Certificate]
)


class Ledger:
    """The ledger as it was when opened, which may be beside a running node."""

    def __init__(self, path: Path, first: State) -> None:
        self.path = path
        self._first = first
        self._offsets = array("Q", [0])  # of the record that holds each round's state
        self._reader = RecordReader(path, "ledger")
        self._writer: RecordWriter | None = None
        self.certificate: Certificate | None = None  # the newest
        self.refresh()

    def refresh(self) -> None:
        """Take in what a running node has appended since."""
        end, self._reader = self._reader.end, RecordReader(self.path, "ledger")
        self._reader.end = end
        for offset, body in self._reader.scan():
            self._index(offset, self._decode(body))
        self.tail = self._reader.tail

    @property
    def height(self) -> int:
        """The last round whose state is here."""
        return len(self._offsets) - 1

    @property
    def final(self) -> int:
        return self.certificate.round if self.certificate else 0

    def state(self, round: int) -> State:
        return next(self.states(round, round))

    def states(self, first: int, last: int) -> Iterator[State]:
        if first == 0:
            yield self._first
        reader = RecordReader(self.path, "ledger")
        for offset in dict.fromkeys(self._offsets[max(first, 1) : last + 1]):
            for entry in self._decode(reader.read(offset)):
                if isinstance(entry, State) and first <= entry.round <= last:
                    yield entry

    def entries(self) -> Iterator[State | Certificate]:
        for offset, body in RecordReader(self.path, "ledger").scan():
            if offset < self._reader.end:
                yield from self._decode(body)

    def open_for_writing(self) -> None:
        self._writer = RecordWriter(self.path, self._reader.end)
        # A process that was killed may have written its last record and not synced it.
        self._writer.sync()

    def append(self, entries: Sequence[State | Certificate]) -> None:
        """A node that starts over from the genesis meets states again; those are skipped."""
        assert self._writer is not None
        new = [e for e in entries if e.round > (self.height if type(e) is State else self.final)]
        for entry in entries:
            known = isinstance(entry, State) and entry.round == self.height
            if known and entry != self.state(entry.round):
                raise DflcError(f"{self.path} holds another state for round {entry.round}")
        if new:
            self._index(self._writer.append(encode(new)), new)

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
        try:
            if isinstance(body, bytes):
                return _BATCH.decode(body)
        except msgspec.DecodeError:
            pass
        raise DamageError(f"{self.path} has an unreadable record")
