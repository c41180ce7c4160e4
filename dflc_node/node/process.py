"""A node as a process: claiming its home and ports, logging, signals and the exit status."""

import asyncio
import gc
import logging
import os
import resource
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

import uvloop

from dflc_node.errors import DflcError
from dflc_node.home.home import Home
from dflc_node.home.settings import Local
from dflc_node.network.addresses import Address, bind
from dflc_node.node import supervision
from dflc_node.node.daemon import Node, Orders
from dflc_node.node.events import Finished, Recorded
from dflc_node.node.hooks import FaultHooks
from dflc_node.node.host import share_cores
from dflc_node.node.rounds.runner import TaskRunner
from dflc_node.node.telemetry.board import Board
from dflc_node.node.telemetry.logs import log_failure, start_logging
from dflc_node.storage.disk import Disk
from dflc_node.storage.files import disk_errors

log = logging.getLogger(__name__)

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run_node(home: Home, local: Local, hooks: FaultHooks, orders: Orders) -> int:
    """Run until the last round is final, or until stopped. Return the exit status."""
    start_logging(local, home.index)
    _prepare_process()
    share_cores(orders.crowding)
    try:
        return _serve(home, local, hooks, orders)
    except DflcError as error:
        return log_failure(local, error)


def _serve(home: Home, local: Local, hooks: FaultHooks, orders: Orders) -> int:
    home.check_current()
    with home.locked(), ExitStack() as cleanup:
        listen = Address.parse(local.listen or local.peers[home.index])
        peers = bind(listen, "listen" if local.listen else "peers", local.peers)
        web = bind(Address(local.http.host, local.http.port), "http.port", local.peers)
        with suppress(DflcError):  # for /v1; it fails if the first socket covers loopback
            web += bind(Address("127.0.0.1", local.http.port), "http.port")
        home.genesis.check_rule()
        with disk_errors(home.path):
            disk = Disk(home.path, home.genesis, local.keep_every, home.known_final())
        board = local.tensorboard and cleanup.enter_context(
            closing(Board(local.tensorboard, home.index))
        )
        runner = cleanup.enter_context(closing(TaskRunner(home, local, disk.blobs)))
        hooks.starting(home, disk.ledger.height + 1)
        log.info("node%d starts after round %d, on %s", home.index, disk.ledger.height, listen)

        async def main() -> int:
            node = Node(home, local, disk, runner, hooks, orders)
            supervision.tell("started")
            node.events.on(Finished, lambda _: supervision.tell("finished"))
            if board:
                node.events.on(Recorded, board.record)
            gc.freeze()
            stopped_by = await _run_until_stopped(node, peers, web)
            if node.finished and (failure := node.failure()):
                raise DflcError(f"round {node.status().final.round} is final, but {failure}")
            return 128 + stopped_by if orders.rounds and not node.finished else 0

        try:
            status = uvloop.run(main())
        except DflcError as error:
            status = log_failure(local, error)
        for number in STOP_SIGNALS:  # too late to change the outcome
            signal.signal(number, signal.SIG_IGN)
    if runner.busy:
        # An attack or the synthetic task cannot be interrupted, and Python would wait for it.
        sys.stdout.flush()
        os._exit(status)
    return status


async def _run_until_stopped(
    node: Node, peers: Sequence[socket.socket], web: Sequence[socket.socket]
) -> int:
    """Return the signal that stopped the node, or 0."""
    loop, running = asyncio.get_running_loop(), asyncio.create_task(node.run(peers, web))
    loop.set_exception_handler(_on_stray_exception)
    signals: list[int] = []

    def stop(number: signal.Signals) -> None:
        if not signals:
            log.info("stopping on %s", number.name)
            running.cancel()
        signals.append(number)

    for number in STOP_SIGNALS:
        if number is not signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:  # nohup
            loop.add_signal_handler(number, stop, number)
    try:
        await running
    except asyncio.CancelledError:
        return signals[0]
    except ExceptionGroup as group:
        known: BaseException | None = group.subgroup(DflcError)
        while isinstance(known, ExceptionGroup):
            known = known.exceptions[0]
        raise known or group from None
    return 0


def _on_stray_exception(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    # uvloop leaves the error of a cancelled TLS handshake unread, and may flush TLS to a socket
    # that has just closed. Both only say that a connection is gone, which the mesh deals with.
    unread = "future" in context and isinstance(context.get("exception"), OSError)
    if unread or "transport" in context:
        log.debug("%s: %r", context["message"], context.get("exception"))
    else:
        loop.default_exception_handler(context)


def _prepare_process() -> None:
    # Python code in another thread would otherwise hold up every vote for 5 ms at a time.
    sys.setswitchinterval(0.001)
    # Each connection and each mapped blob takes a descriptor.
    with suppress(ValueError):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
