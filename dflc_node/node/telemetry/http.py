"""The node's HTTP server: metrics and probes for anyone who can reach it, and /v1 for loopback."""

import asyncio
import json
import socket
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from ipaddress import ip_address
from typing import Any, NamedTuple

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from dflc_node.errors import UsageError
from dflc_node.node.telemetry.accepting import Acceptor, connection_limit

MAX_BODY = 2**20
MAX_WAITING = 64  # requests to decide

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class Services(NamedTuple):
    registry: CollectorRegistry
    unready: Callable[[], str | None]  # why the node is not ready
    status: Callable[[], dict[str, Any]]
    decide: Callable[[], Callable[[bytes], dict[str, Any]]] | None  # which runs in a thread


class Server:
    def __init__(self, services: Services, *, open_api: bool) -> None:
        self._services = services
        self._open = open_api
        self._thread = ThreadPoolExecutor(1, "dflc-decide")
        self._waiting = 0
        self._acceptor = Acceptor(connection_limit())

    async def run(self, sockets: Sequence[socket.socket]) -> None:
        app = web.Application(client_max_size=MAX_BODY, middlewares=[self._track, self._guard])
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/healthz", self._healthz)
        app.router.add_get("/readyz", self._readyz)
        app.router.add_get("/v1/status", self._status)
        app.router.add_post("/v1/decide", self._decide)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, keepalive_timeout=300)
        await runner.setup()
        assert runner.server is not None
        try:
            await self._acceptor.run(sockets, runner.server)
        finally:
            await runner.cleanup()

    @web.middleware
    async def _track(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        with self._acceptor.answering(request.transport) if request.transport else nullcontext():
            return await handler(request)

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        near = self._open or (request.remote and ip_address(request.remote).is_loopback)
        if request.path.startswith("/v1/") and not near:
            return _refusal(403, "/v1 answers only on loopback; set http.open=true to change that")
        return await handler(request)

    async def _metrics(self, request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        body = encode(self._services.registry)
        return web.Response(body=body, headers={"Content-Type": content_type})

    async def _healthz(self, _: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readyz(self, _: web.Request) -> web.Response:
        cause = self._services.unready()
        return web.Response(status=503 if cause else 200, text=f"{cause or 'ok'}\n")

    async def _status(self, _: web.Request) -> web.Response:
        return web.json_response(self._services.status())

    async def _decide(self, request: web.Request) -> web.Response:
        if not (decide := self._services.decide):
            return _refusal(404, "only the fusion task answers /v1/decide")
        if self._waiting >= MAX_WAITING:
            return _refusal(429, f"{MAX_WAITING} requests are waiting already; try again later")
        self._waiting += 1
        try:
            async with asyncio.timeout(60):
                body = await request.read()
            decider = decide()
            answer = await asyncio.wrap_future(
                self._thread.submit(lambda: json.dumps(decider(body)))
            )
            return web.json_response(text=answer)
        except web.HTTPRequestEntityTooLarge:
            return _refusal(413, f"the body is over {MAX_BODY:,} bytes; send fewer steps at a time")
        except (web.RequestPayloadError, TimeoutError, ConnectionError):
            return _refusal(400, "the body did not arrive whole and readable; send it again")
        except UsageError as error:
            return _refusal(400, str(error))
        finally:
            self._waiting -= 1


def _refusal(status: int, cause: str) -> web.Response:
    return web.json_response({"error": cause}, status=status)
