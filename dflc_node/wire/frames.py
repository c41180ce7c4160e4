"""Messages as bytes.

A frame is a 4-byte big-endian length and that much msgpack. On the vote connection it holds a list
of notes. On the bulk connection it holds a label and the length of the blob, whose raw bytes
follow. On either, an empty frame is a heartbeat.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import TypeVar

import msgspec

from dflc_node.wire.faults import Fault, FaultError
from dflc_node.wire.messages import Count, Hello, Label, Note

T = TypeVar("T")

PREFIX = 4
MAX_FRAME = 16 * 1024  # the largest note, a status with 128 signatures, is under 10 kB
HEARTBEAT = bytes(PREFIX)
_FEW = 12  # notes, for which another frame would cost more than sorting saves

encode = msgspec.msgpack.Encoder().encode
HELLO = msgspec.msgpack.Decoder(Hello)
NOTES: msgspec.msgpack.Decoder[list[Note]] = msgspec.msgpack.Decoder(list[Note])
LABEL: msgspec.msgpack.Decoder[tuple[Label, int]] = msgspec.msgpack.Decoder(tuple[Label, Count])


def frame(value: object) -> bytes:
    body = encode(value)
    return len(body).to_bytes(PREFIX) + body


def batch(notes: Sequence[Note]) -> bytes:
    """Frames that fit the limit. Kinds keep the order in which they first appear.

    Many notes are sorted, so that a whole wave of votes is the same bytes from every sender.
    """
    if len(notes) <= _FEW:
        return _fitted(notes)
    kinds = defaultdict(list)
    for note in notes:
        kinds[type(note)].append(note)
    waves = (sorted(kind, key=lambda it: getattr(it, "proposer", 0)) for kind in kinds.values())
    return b"".join(map(_fitted, waves))


def _fitted(notes: Sequence[Note]) -> bytes:
    framed, half = frame(notes), len(notes) // 2
    if len(framed) - PREFIX <= MAX_FRAME:
        return framed
    return _fitted(notes[:half]) + _fitted(notes[half:])


@lru_cache(maxsize=32)
def notes_in(body: bytes) -> Sequence[Note]:
    """Equal frames that come close together give one and the same object."""
    return decode(NOTES, body) if body else ()


def checked_length(length: int, limit: int = MAX_FRAME) -> int:
    if length > limit:
        raise FaultError(Fault.MALFORMED, f"it announced {length} bytes, and the limit is {limit}")
    return length


def decode(decoder: msgspec.msgpack.Decoder[T], data: bytes | memoryview) -> T:
    try:
        return decoder.decode(data)
    except msgspec.DecodeError as error:
        raise FaultError(Fault.MALFORMED, ascii(str(error))[:200]) from error
