"""Finding ports for a cluster on this machine."""

import random
import socket
from contextlib import ExitStack, suppress

from dflc_node.errors import DflcError

BASE_PORT = 7400


def free_ports(count: int) -> int:
    """The first of `count` free loopback ports in a row, below those that the kernel hands out."""
    for base in random.SystemRandom().sample(range(10_000, 30_000), 100):
        with suppress(OSError), ExitStack() as probes:
            for port in range(base, base + count):
                probes.enter_context(socket.create_server(("127.0.0.1", port)))
            return base
    raise DflcError(f"found no {count} free ports in a row; stop what holds so many")
