"""The node's HTTP server."""

import asyncio
import socket
from collections.abc import Sequence

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder


async def serve(sockets: Sequence[socket.socket], registry: CollectorRegistry) -> None:
    async def metrics(request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(registry), headers={"Content-Type": content_type})

    app = web.Application()
    app.router.add_get("/metrics", metrics)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, keepalive_timeout=300)
    await runner.setup()
    try:
        for server in sockets:
            await web.SockSite(runner, server).start()
        await asyncio.Future()
    finally:
        await runner.cleanup()
