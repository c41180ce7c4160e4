"""Hosts and ports."""

import errno
import socket
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import ip_address
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

from dflc_node.errors import DflcError

_PLACEHOLDER = "127.0.1.1"  # what Debian and Raspberry Pi OS resolve their own host name to


class Address(NamedTuple):
    host: str  # a DNS name, or an IPv4 or IPv6 address
    port: int

    @classmethod
    def parse(cls, text: str, default_port: int | None = None) -> Self:
        """HOST:PORT, with an IPv6 address in brackets."""
        text = text.strip()
        if default_port and text.count(":") > 1 and not text.startswith("["):
            text = f"[{text}]"
        try:
            parts = urlsplit(f"//{text}")
            host, port = parts.hostname, parts.port or default_port
            if host and port and parts.netloc == text and not {" ", "@"} & set(text):
                host.encode("idna")
                return cls(host, port)
        except ValueError:
            pass
        raise ValueError(f"{text!r} is not an address such as 10.0.0.5:7400, pi:7400 or [::1]:7400")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def bind(address: Address, setting: str, peers: Sequence[str] = ()) -> list[socket.socket]:
    """Claim every local address that the host stands for. `setting` can choose another.

    `peers` are the members' addresses, which tell whether anyone must come from another machine.
    """
    sockets: list[socket.socket] = []
    try:
        places = _places(address, peers)
        for place, family in places.items():
            try:
                sockets.append(socket.create_server(place, family=family, backlog=1024))
            except OSError as error:
                # A name may also stand for addresses that this machine does not have.
                if error.errno == errno.EADDRINUSE or (not sockets and place == list(places)[-1]):
                    raise
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise DflcError(
                f"port {address.port} on {address.host} is taken; stop what is using it, or "
                f"change `{setting}` (for a new cluster: `dflc init --base-port`)"
            ) from error
        raise DflcError(
            f"cannot listen on {address} ({error.strerror}); set `{setting}` to an address "
            "of this machine"
        ) from error
    for server in sockets:
        server.setblocking(False)
    return sockets


def _places(address: Address, peers: Sequence[str]) -> dict[Any, socket.AddressFamily]:
    def resolve(host: str | None) -> dict[Any, socket.AddressFamily]:
        kind, flags = socket.SOCK_STREAM, socket.AI_PASSIVE
        return {e[4]: e[0] for e in socket.getaddrinfo(host, address.port, type=kind, flags=flags)}

    # The name by which peers know this machine may not exist yet, or may stand for loopback here,
    # as Debian and cloud-init set it up. Either way they will come in on some interface.
    with suppress(socket.gaierror):
        places = resolve(address.host)
        found = {place[0] for place in places}
        if _is_literal(address.host) or not any(ip_address(ip).is_loopback for ip in found):
            return places
        others = {Address.parse(peer).host for peer in peers} - {address.host.lower()}
        if _PLACEHOLDER not in found and all(map(_is_loopback, others)):
            return places
    return resolve(None)


def _is_literal(host: str) -> bool:
    """Whether the host is an address, or `localhost`, and so means just what it says."""
    with suppress(OSError):
        return bool(socket.getaddrinfo(host, None, flags=socket.AI_NUMERICHOST))
    return host.lower().rstrip(".") == "localhost"


def _is_loopback(host: str) -> bool:
    with suppress(socket.gaierror):
        return all(ip_address(entry[4][0]).is_loopback for entry in socket.getaddrinfo(host, None))
    return False
