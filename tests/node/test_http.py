"""Idle connections to the HTTP port take few descriptors, and keep nobody out."""

import asyncio
import resource
import socket
from contextlib import ExitStack

import psutil
import pytest
import uvloop
from prometheus_client import CollectorRegistry

from dflc_node.network.addresses import Address, bind
from dflc_node.node.telemetry.accepting import connection_limit
from dflc_node.node.telemetry.http import Server, Services

LIMIT = 16
PROBE = b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n"
DECIDE = b"POST /v1/decide HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n{"


@pytest.mark.parametrize(("descriptors", "limit"), [(1024, 128), (2**20, 256), (-1, 256)])
def test_the_limit_follows_the_descriptors(monkeypatch, descriptors, limit):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (descriptors, descriptors))
    assert connection_limit() == limit


def test_a_burst_of_idle_connections_displaces_only_idle_ones(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (8 * LIMIT, 8 * LIMIT))
    (listener,) = bind(Address("127.0.0.1", 0), "http.port")
    process, counts = psutil.Process(), []

    async def main(stack):
        loop = asyncio.get_running_loop()

        def connect():
            client = stack.enter_context(socket.create_connection(listener.getsockname()))
            client.setblocking(False)
            return client

        async def answer(client, request):
            await loop.sock_sendall(client, request)
            return await loop.sock_recv(client, 1000)

        async def count():
            while True:
                counts.append(process.num_fds())
                await asyncio.sleep(0)

        services = Services(CollectorRegistry(), lambda: None, dict, lambda: lambda body: {})
        tasks = [loop.create_task(Server(services, open_api=False).run([listener]))]
        (sending := connect()).send(DECIDE)
        assert b"200 OK" in await answer(connect(), PROBE)
        idle, probe = [connect() for _ in range(200)], connect()
        before = process.num_fds() - 2  # without the server's ends of the first two
        tasks.append(loop.create_task(count()))
        assert b"200 OK" in await answer(probe, PROBE)
        assert max(counts) - before <= LIMIT
        assert await loop.sock_recv(idle[0], 1) == b""
        assert b"200 OK" in await answer(idle[-1], PROBE)
        assert b"200 OK" in await answer(sending, b"}")

    with ExitStack() as stack:
        uvloop.run(main(stack))
