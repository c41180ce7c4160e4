"""The CPU time that no tuning of a round could remove, from this machine's raw speeds."""

import socket
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple, Self

import numpy as np
from blake3 import blake3
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from dflc_node.aggregation.layout import CHUNK, raw


class Speeds(NamedTuple):
    """CPU seconds for a byte."""

    hashing: float
    writing: float  # into the page cache
    sending: float  # encrypted, copied through the kernel, and decrypted
    computing: float  # one pass of numpy over float32 values in cache

    @classmethod
    def measure(cls, folder: Path | None = None) -> Self:
        values, cipher = np.zeros(CHUNK, np.float32), AESGCM(bytes(32))
        data, (near, far) = raw(values), socket.socketpair()

        def send() -> None:
            for start in range(0, len(data), 2**16):
                near.sendall(sealed := cipher.encrypt(bytes(12), data[start : start + 2**16], None))
                cipher.decrypt(bytes(12), far.recv(len(sealed), socket.MSG_WAITALL), None)

        def cost(work: Callable[[], object]) -> float:
            started = time.thread_time()
            for _ in range(200):
                work()
            return (time.thread_time() - started) / 200 / len(data)

        with near, far, TemporaryFile(dir=folder) as file:
            return cls(
                cost(lambda: blake3(data).digest()),
                cost(lambda: file.write(data)),
                cost(send),
                cost(lambda: np.add(values, values, out=values)),
            )

    def floor(self, nodes: int, model: float, payload: float) -> dict[str, float]:
        """Seconds a round for one node under D2TS, by phase. Both sizes are in bytes."""
        storing = self.hashing + self.writing
        converting, products, summing, encoding = (
            3 * nodes + 1,
            nodes * (nodes + 5) / 2,
            2 * nodes,
            5,
        )
        passes = converting + products + summing + encoding
        return {
            "train": (1 + encoding) * model * self.computing + payload * storing,
            "consensus": (nodes - 1) * payload * (self.sending + storing),
            "aggregate": passes * model * self.computing + (model + payload) * storing,
        }
