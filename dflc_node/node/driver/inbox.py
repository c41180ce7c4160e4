"""The way in: messages wait in a fair queue, and equal ones from many senders are handled once."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from dflc_node.consensus.tally import Senders
from dflc_node.node.driver.fair_queue import FairQueue
from dflc_node.wire.messages import Message

SENDER_BUDGET = 256  # messages that one sender may have waiting before it is no longer read
SLICE = 200  # messages handled before the sockets get a turn


class _Batch(NamedTuple):
    """What came in one frame, from one sender or from many."""

    messages: Sequence[Message]
    first: int
    senders: set[int]


class Inbox:
    def __init__(self, ordering: str) -> None:
        self.queue: FairQueue[Message] = FairQueue(ordering)
        self._batches: dict[Hashable, _Batch] = {}  # by the bytes of their frame, if they had one
        self._unsorted = defaultdict[int, int](int)  # how many of those each peer was first to send
        self._senders: dict[Message, set[int]] = {}  # of each message in the queue

    def put(self, sender: int, messages: Sequence[Message], frame: bytes | None = None) -> None:
        """`frame` is the bytes that held exactly these messages."""
        self._batches[frame or object()] = _Batch(messages, sender, {sender})
        self._unsorted[sender] += len(messages)

    def join(self, sender: int, frame: bytes) -> int:
        """If an equal frame is waiting, add this sender to it and return its number of messages."""
        if batch := self._batches.get(frame):
            batch.senders.add(sender)
        return len(batch.messages) if batch else 0

    def is_full(self, sender: int) -> bool:
        return self.queue.held[sender] + self._unsorted[sender] >= SENDER_BUDGET

    def take(self) -> Iterator[tuple[Senders, Message]]:
        """The next slice. A message waits its proposer's turn, or else its first sender's."""
        for messages, first, senders in self._batches.values():
            for message in messages:
                if waiting := self._senders.get(message):
                    waiting |= senders
                else:
                    self._senders[message] = set(senders)
                    self.queue.push(getattr(message, "proposer", first), first, 1, message)
        self._batches.clear()
        self._unsorted.clear()
        for _ in range(min(len(self.queue), SLICE)):
            message = self.queue.pop()
            yield self._senders.pop(message), message
