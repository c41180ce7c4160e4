"""Messages as bytes.

A frame is a 4-byte big-endian length and that much msgpack. On the vote connection it holds a list
of control messages. On the bulk connection it holds a header and the length of the blob, whose raw
bytes follow. On either, an empty frame is a heartbeat.
"""

from collections.abc import Sequence
from typing import TypeVar

import msgspec

from dflc_node.wire.faults import Fault, FaultError
from dflc_node.wire.messages import BulkHeader, ControlMessage, Count, Hello, Process

T = TypeVar("T")

PREFIX = 4
MAX_FRAME = 16 * 1024  # the largest message, a status with 128 signatures, is under 10 kB
HEARTBEAT = bytes(PREFIX)

encode = msgspec.msgpack.Encoder().encode
HELLO = msgspec.msgpack.Decoder(Hello)
PROCESS = msgspec.msgpack.Decoder(Process)
CONTROL: msgspec.msgpack.Decoder[list[ControlMessage]] = msgspec.msgpack.Decoder(
    list[ControlMessage]
)
BULK_HEADER: msgspec.msgpack.Decoder[tuple[BulkHeader, int]] = msgspec.msgpack.Decoder(
    tuple[BulkHeader, Count]
)


def frame(value: object) -> bytes:
    body = encode(value)
    return len(body).to_bytes(PREFIX) + body


def batch(messages: Sequence[ControlMessage]) -> bytes:
    """One frame, or as many as it takes to fit the limit."""
    framed, half = frame(messages), len(messages) // 2
    if len(framed) - PREFIX <= MAX_FRAME:
        return framed
    return batch(messages[:half]) + batch(messages[half:])


def checked_length(length: int, limit: int = MAX_FRAME) -> int:
    if length > limit:
        raise FaultError(Fault.MALFORMED, f"it announced {length} bytes, and the limit is {limit}")
    return length


def decode(decoder: msgspec.msgpack.Decoder[T], data: bytes | memoryview) -> T:
    try:
        return decoder.decode(data)
    except msgspec.DecodeError as error:
        raise FaultError(Fault.MALFORMED, ascii(str(error))[:200]) from error
