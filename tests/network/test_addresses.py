"""Where a node listens, when its host's name stands for loopback."""

import socket

import pytest

from dflc_node.network.addresses import Address, bind

HOSTS = {"me": "127.0.0.1", "alias": "127.0.0.2", "far": "192.0.2.1", "localhost": "127.0.0.1"}


@pytest.mark.parametrize(
    ("host", "peer", "expected"),
    [
        ("me", "far", "0.0.0.0"),
        ("me", "192.0.2.1", "0.0.0.0"),
        ("me", "unknown", "0.0.0.0"),
        ("me", "me", "127.0.0.1"),
        ("me", "alias", "127.0.0.1"),
        ("localhost", "far", "127.0.0.1"),
        ("127.0.0.1", "far", "127.0.0.1"),
    ],
)
def test_a_name_for_loopback_opens_up_only_for_remote_peers(monkeypatch, host, peer, expected):
    real = socket.getaddrinfo

    def resolve(name, port, type=0, flags=0):
        name = name if flags & socket.AI_NUMERICHOST else HOSTS.get(name, name)
        return real(name, port, socket.AF_INET, type, flags=flags | socket.AI_NUMERICHOST)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    (server,) = bind(Address(host, 0), "peers", [f"{host}:7400", f"{peer}:7402"])
    with server:
        assert server.getsockname()[0] == expected
