"""A supervised node's reports to its supervisor, over the socket that is its standard input.

Each packet is one `Report` in JSON. Sending never waits: if the supervisor is not reading, warnings
are dropped (the log has them too), which leaves room for the few reports that matter.
"""

import logging
import os
import select
import signal
import socket
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Thread
from typing import Literal

import msgspec

from dflc_node.errors import DflcError

STOP_SECONDS = 10  # that a node has to stop in, before it is killed
MAX_PACKET = 2**16
_MAX_TEXT = MAX_PACKET // 8  # characters, of which JSON may spell each with six bytes

# started: it has its ports and its task. finished: it holds the last round.
# warning: something that it logged. traceback: an error that it logged with one.
# failed: why it is about to exit.
Event = Literal["started", "finished", "warning", "traceback", "failed"]


class Report(msgspec.Struct):
    event: Event
    text: str = ""


_channel: socket.socket | None = None


@contextmanager
def supervised() -> Iterator[None]:
    """Report this process's warnings and its failure, and stop it once the supervisor is gone."""
    global _channel
    _channel = socket.socket(fileno=os.dup(0))
    logging.getLogger().addHandler(_Forwarder(logging.WARNING))
    Thread(target=_follow, args=(_channel, os.getppid()), name="supervision", daemon=True).start()
    try:
        yield
    except Exception as error:
        if not isinstance(error, DflcError):
            tell("traceback", traceback.format_exc().rstrip())
        tell("failed", str(error) if isinstance(error, DflcError) else repr(error))
        raise


def tell(event: Event, text: str = "") -> None:
    """It does nothing in a node that has no supervisor."""
    if _channel is None:
        return
    # Linux calls a Unix socket writable only while three quarters of its buffer are free.
    if event in ("warning", "traceback") and not _ready(_channel, select.POLLOUT, 0):
        return
    if len(text) > _MAX_TEXT:
        text = f"{text[: _MAX_TEXT // 2]}\n...\n{text[-_MAX_TEXT // 2 :]}"
    packet = msgspec.json.encode(Report(event, text.encode(errors="backslashreplace").decode()))
    with suppress(OSError):  # the supervisor has died, and this node is about to stop
        _channel.send(packet, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)


def wait_until_orphaned(channel: socket.socket, parent: int) -> None:
    """The channel closes however the parent dies, unless a fork of the parent still holds it."""
    while not _ready(channel, select.POLLRDHUP, 1) and os.getppid() == parent:
        pass


def _ready(channel: socket.socket, events: int, seconds: float) -> bool:
    poller = select.poll()
    poller.register(channel, events)
    return bool(poller.poll(seconds * 1000))


def _follow(channel: socket.socket, parent: int) -> None:
    wait_until_orphaned(channel, parent)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(STOP_SECONDS)
    os.kill(os.getpid(), signal.SIGKILL)


class _Forwarder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # The line that ends a node is critical, and `log_failure` reports that itself.
        if record.levelno < logging.CRITICAL:
            try:
                text = self.format(record)
            except Exception:
                return  # the log's own handler complains of a bad format
            detailed = record.levelno >= logging.ERROR and "\n" in text
            tell("traceback" if detailed else "warning", text)
